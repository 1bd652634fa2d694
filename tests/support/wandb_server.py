"""A loopback stand-in for a W&B server: as much as the real client needs to log and resume."""

import contextlib
import gzip
import json
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

KEY = "0123456789abcdef" * 2 + "01234567"


@dataclass
class ServerRun:
    id: str
    project: str
    group: str | None = None
    job_type: str | None = None
    config: str = "{}"
    summary_line: str = "{}"
    # Lines by their offset, as the file stream sends them.
    lines: dict = field(default_factory=dict)
    exit_code: int | None = None

    @property
    def history(self):
        return [json.loads(self.lines[offset]) for offset in sorted(self.lines)]

    @property
    def episodes(self):
        return [row["episode"] for row in self.history if "reward" in row]

    @property
    def summary(self):
        return json.loads(self.summary_line)


class WandbServer:
    """`fault(path)` may return an HTTP status to answer with, or "hang"."""

    def __init__(self):
        self.runs = {}
        self.received = []
        self.fault = lambda path: None
        self.closing = threading.Event()

    def __enter__(self):
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.stand_in = self
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        return self

    def __exit__(self, *_):
        self.closing.set()
        self._server.shutdown()
        self._server.server_close()

    def of_type(self, job_type):
        return [run for run in self.runs.values() if run.job_type == job_type]

    def answer(self, path, body):
        if path.endswith("/file_stream"):
            return self._stream(self.runs[tuple(path.split("/")[-3:-1])], json.loads(body))
        if path != "/graphql":
            return {}
        request = json.loads(body)
        name = request.get("operationName") or request["query"].split()[1].partition("(")[0]
        handler = getattr(self, f"_{name}", None)
        return {"data": handler(request.get("variables") or {}) if handler else {}}

    def _stream(self, run, update):
        files = update.get("files") or {}
        if history := files.get("wandb-history.jsonl"):
            run.lines.update(enumerate(history["content"], history["offset"]))
        if summary := files.get("wandb-summary.json"):
            run.summary_line = summary["content"][-1]
        if update.get("complete"):
            run.exit_code = update["exitcode"]
        return {"exitcode": None, "limits": {}}

    def _Viewer(self, given):
        user = {"id": "1", "entity": "team", "username": "user", "flags": "{}"}
        return {"viewer": {**user, "teams": {"edges": []}}}

    def _UpsertBucket(self, given):
        key = (given["project"], given["name"]) if given.get("name") else given["id"].split(":")
        run = self.runs.setdefault(tuple(key), ServerRun(id=key[1], project=key[0]))
        run.group = given.get("groupName") or run.group
        run.job_type = given.get("jobType") or run.job_type
        run.config = given.get("config") or run.config
        project = {"id": "1", "name": run.project, "entity": {"id": "1", "name": "team"}}
        bucket = {"id": ":".join(key), "name": run.id, "config": run.config, "project": project}
        return {"upsertBucket": {"bucket": {**bucket, "historyLineCount": len(run.lines)}}}

    def _RunResumeStatus(self, given):
        if not (run := self.runs.get((given["project"], given["name"]))):
            return {"model": None}
        run.exit_code = None
        bucket = {
            "id": f"{run.project}:{run.id}",
            "name": run.id,
            "config": run.config,
            "summaryMetrics": run.summary_line,
            "historyLineCount": len(run.lines),
            "historyTail": json.dumps([json.dumps(row) for row in run.history[-1:]]),
            "eventsLineCount": 0,
            "eventsTail": "[]",
            "logLineCount": 0,
            "wandbConfig": '{"t": 1}',
        }
        return {"model": {"name": run.project, "entity": {"name": "team"}, "bucket": bucket}}

    def _CreateRunFiles(self, given):
        files = [{"name": name, "uploadUrl": f"{self.url}/upload"} for name in given["files"]]
        return {"createRunFiles": {"runID": given["run"], "uploadHeaders": [], "files": files}}

    def _ArtifactType(self, given):
        return {"project": None}

    def _CreateArtifact(self, given):
        # As for content that the server has already.
        return {"createArtifact": {"artifact": {"id": "1", "state": "COMMITTED"}}}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with contextlib.suppress(ConnectionError):
            super().handle()

    def do_POST(self):
        server = self.server.stand_in
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        body = gzip.decompress(body) if self.headers.get("content-encoding") == "gzip" else body
        server.received.append(body)
        if (status := server.fault(self.path)) == "hang":
            server.closing.wait()
            raise ConnectionResetError
        refusal = {"errors": [{"message": "user is not logged in"}]}
        content = json.dumps(refusal if status else server.answer(self.path, body)).encode()
        self.send_response(status or 200)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_PUT = do_GET = do_POST

    def log_message(self, *_):
        pass

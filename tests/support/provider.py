"""A loopback server that speaks the OpenAI, Anthropic and Gemini wire formats at once.

    with Provider(lambda seen: "Action: left") as provider:
        ...  # any preset, with model.api_base=provider.url
    provider.seen, provider.billed_usd

It refuses what the real providers refuse, and reports usage by their documented caching rules.
"""

import contextlib
import json
import re
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

from tests.support import provider_dialogues as dialogues
from tests.support import provider_formats as formats
from tests.support.provider_billing import Accounts
from tests.support.provider_types import Answer, Invalid, Seen

__all__ = ["Answer", "Provider", "Seen"]


class Provider:
    """`reply` is a text, an `Answer`, or a function from a `Seen` to one; it runs in many threads.

    `record=False` keeps no requests. With `key`, any other key is refused. `on_cache(method)` may
    return an `Answer` to fail a call to Gemini's cachedContents.
    """

    def __init__(
        self, reply="", *, record=True, key=None, on_cache=lambda method: None, files=None, path=""
    ):
        self.reply, self.record, self.key, self.on_cache = reply, record, key, on_cache
        # What comes before every endpoint.
        self.path = path
        # By path: JSON data to serve, or a function from a request's body to that or an `Answer`.
        self.files = files or {}
        self.seen: list[Seen] = []
        self.cache_calls: list[str] = []
        # The method, query and headers of every request, those about caches included.
        self.requests: list[tuple[str, str, dict]] = []
        # Requests for a reply, those answered with a fault included.
        self.count = 0
        self.in_flight = self.most_in_flight = 0
        self.accounts = Accounts()
        # Whether only the latest turn's reasoning is counted, as by older models.
        self.drops_reasoning = False
        self._lock = threading.Lock()
        self._closing = threading.Event()
        self._connections = set()

    def __enter__(self):
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.provider = self
        self._thread = threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True)
        self._thread.start()
        self.url = f"http://127.0.0.1:{self._server.server_port}{self.path}"
        return self

    def __exit__(self, *_):
        self._closing.set()
        self._server.shutdown()
        self._server.server_close()
        self._thread.join()
        for connection in list(self._connections):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    @property
    def billed_usd(self):
        """Everything so far: input, output, and the making and storage of caches."""
        with self._lock:
            return self.accounts.input_usd + self.accounts.output_usd + self.accounts.storage_usd

    @property
    def live_caches(self):
        """The names of Gemini caches that are neither deleted nor expired."""
        with self._lock:
            return self.accounts.live_caches()

    def expire_caches(self):
        with self._lock:
            self.accounts.expire()

    def _serve(self, method, url, headers, body):
        if not url.path.startswith(self.path):
            raise Invalid("openai", 404, f"No route for {url.path}")
        path = url.path.removeprefix(self.path)
        if self.record:
            self.requests.append((method, url.query, headers))
        if path in self.files:
            data = self.files[path](body) if callable(self.files[path]) else self.files[path]
            return (data, data.body) if isinstance(data, Answer) else (Answer(), data)
        if match := re.fullmatch(r"/v1(?:beta|alpha)/(cachedContents(?:/\w+)?)", path):
            self._authorise("gemini", headers)
            return self._serve_cache(method, match[1], body)
        format, model = formats.recognise(path, body)
        self._authorise(format, headers)
        with self._lock:
            blocks = formats.read_blocks(format, body)
            if self.drops_reasoning:
                blocks = dialogues.without_old_reasoning(blocks)
            stored = self.accounts.cache(body["cachedContent"]) if "cachedContent" in body else None
            seen = Seen(format, model, body, headers, self.count, blocks, stored)
            self.count += 1
            if self.record:
                self.seen.append(seen)
            self.in_flight += 1
            self.most_in_flight = max(self.most_in_flight, self.in_flight)
        try:
            answer = self.reply(seen) if callable(self.reply) else self.reply
            answer = Answer(text=answer) if isinstance(answer, str) else answer
            if answer.status == 200 and answer.body is None and not answer.drop:
                with self._lock:
                    self.accounts.bill(seen, answer)
            self._closing.wait(answer.delay)
        finally:
            with self._lock:
                self.in_flight -= 1
        return answer, formats.write(format, answer, seen)

    def _serve_cache(self, method, name, body):
        self.cache_calls.append(method)
        answer = self.on_cache(method) or Answer()
        self._closing.wait(answer.delay)
        if answer.status != 200 or answer.body is not None or answer.drop:
            return answer, formats.write("gemini", answer, None)
        with self._lock:
            if method == "DELETE":
                self.accounts.delete_cache(name)
                return answer, {}
            ttl = float(body.get("ttl", "3600s").removesuffix("s"))
            if method == "PATCH":
                return answer, self.accounts.renew_cache(name, ttl)
            blocks = formats.read_blocks("gemini", body)
            model = body["model"].removeprefix("models/")
            return answer, self.accounts.create_cache(model, blocks, ttl)

    def _authorise(self, format, headers):
        name = {"anthropic": "x-api-key", "gemini": "x-goog-api-key"}.get(format, "authorization")
        given = headers.get(name, "").removeprefix("Bearer ")
        if self.key is not None and given != self.key:
            if format == "gemini":
                raise Invalid(format, 400, "API key not valid. Please pass a valid API key.")
            raise Invalid(format, 401, f"Incorrect API key provided: {given}")


class _Server(ThreadingHTTPServer):
    request_queue_size = 1024


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        connections = self.server.provider._connections
        connections.add(self.connection)
        with contextlib.suppress(ConnectionError):
            super().handle()
        connections.discard(self.connection)

    def do_POST(self):
        length = int(self.headers.get("content-length", 0))
        sent = self.rfile.read(length)
        if len(sent) < length:
            raise ConnectionResetError
        headers = {name.lower(): value for name, value in self.headers.items()}
        try:
            answer, body = self.server.provider._serve(
                self.command, urlsplit(self.path), headers, json.loads(sent or "{}")
            )
        except Invalid as invalid:
            answer = Answer(status=invalid.status, text=invalid.message)
            body = formats.write(invalid.format, answer, None)
        if answer.drop:
            self.close_connection = True
            return
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(answer.status)
        standard = {"content-type": "application/json", "content-length": len(content)}
        for name, value in (standard | answer.headers).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_PATCH = do_DELETE = do_POST

    def log_message(self, *_):
        pass

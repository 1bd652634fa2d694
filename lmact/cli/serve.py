"""`lmact serve`: the prompt environment for RL trainers, through OpenEnv."""

import importlib.util
import logging
from argparse import Namespace
from contextlib import suppress
from ipaddress import ip_address

from lmact.errors import missing_extra
from lmact.prompt_env import make_prompt_env
from lmact.serving.listening import listen
from lmact.terminal.output import say

_log = logging.getLogger(__name__)


def serve(options: Namespace) -> int:
    """Runs until it is interrupted."""
    if not importlib.util.find_spec("openenv"):
        raise missing_extra("lmact serve", "serve")
    env = make_prompt_env(overrides=options.overrides)
    run = env.run
    with listen(options.host, options.port) as listener:
        from lmact.serving.server import make_server

        host, port, *_ = listener.getsockname()
        if not ip_address(host).is_loopback:
            _log.warning("Anybody who can reach this port can play: the server asks for no key.")
        if run.split != "train":
            _log.warning("split=%s serves the evaluation's episodes. Do not train here.", run.split)
        try:
            server = make_server(env)
            address = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
            say(f"Serving task={run.task.name} split={run.split} at {address}. Ctrl-C stops it.")
            with suppress(KeyboardInterrupt):
                server.run([listener])
        finally:
            run.task.shut_down()
    return 0

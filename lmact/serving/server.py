"""Builds the OpenEnv server for a prompt environment."""

import os
import secrets
from contextlib import closing
from functools import partial

import uvicorn
from fastapi import FastAPI
from openenv.core.env_server import HTTPEnvServer

from lmact.prompt_env import PromptEnv
from lmact.serving.guard import Guard
from lmact.serving.limits import Limits
from lmact.serving.session import PromptAction, PromptObservation, Session


def make_server(env: PromptEnv, limits: Limits | None = None) -> uvicorn.Server:
    """A server that gives each client an environment like `env`. Start it with `run([socket])`."""
    limits = limits or Limits()
    secret = os.fsencode(os.environ.get("LMACT_SERVE_SECRET", "")) or secrets.token_bytes()
    # Settings that cannot be played fail here, with their cause, and not in front of a client.
    with closing(PromptEnv(env.run)) as first:
        _, info = first.reset()
        first.step((info["legal_actions"] or [""])[0])
    sessions = partial(Session, env.run, secret, limits)
    # OpenEnv's `create_app` would add a web interface if an environment variable asked for it.
    app = FastAPI(openapi_url=None)
    HTTPEnvServer(sessions, PromptAction, PromptObservation, limits.sessions).register_routes(app)
    config = uvicorn.Config(
        Guard(app, limits.idle_seconds),
        log_config=None,
        ws_max_size=limits.message_bytes,
        ws_per_message_deflate=False,
        # A trainer that is busy with an update answers no ping.
        ws_ping_interval=None,
        timeout_graceful_shutdown=5,
    )
    return uvicorn.Server(config)

"""Writes down the command, or the call, that makes one run of a sweep by itself."""

import shlex
from typing import Any

from lmact.config.arguments import Arguments, RunOverrides, Value, read_value
from lmact.config.placeholders import as_written, map_leaves
from lmact.errors import redact


def command_for(arguments: Arguments, overrides: RunOverrides) -> str:
    """`overrides` are all that set the run apart from the defaults. Secrets are hidden."""
    if arguments.is_call:
        return redact(_call(arguments, overrides))
    words = [f"--config-dir={folder}" for folder in arguments.config_dirs]
    for key, text in overrides.items():
        plus = "+" if key in arguments.added else ""
        words.append(f"~{key}" if text is None else redact(f"{plus}{key}={as_written(text)}"))
    return shlex.join(["lmact", *words])


def _call(arguments: Arguments, overrides: RunOverrides) -> str:
    words = [f"--config-dir={folder}" for folder in arguments.config_dirs]
    keywords: dict[str, str] = {}
    for key, given in overrides.items():
        if isinstance(given, Value):
            keywords[key] = given.code
        elif given is None or key in arguments.added or not key.isidentifier():
            words += shlex.split(command_for(Arguments(added=arguments.added), {key: given}))[1:]
        else:
            keywords[key] = repr(map_leaves(_typed, read_value(given)))
    named = [f"{key}={code}" for key, code in keywords.items() if key.isidentifier()]
    dotted = [f"{key!r}: {code}" for key, code in keywords.items() if not key.isidentifier()]
    parts = [repr(words) if words else "", *named, f"**{{{', '.join(dotted)}}}" if dotted else ""]
    return f"lmact.evaluate({', '.join(filter(None, parts))})"


def _typed(value: Any) -> Any:
    """Text without placeholders. A number is spelled as typed, which any setting accepts."""
    return as_written(value) if isinstance(value, str) else value

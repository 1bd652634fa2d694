"""The message for a name that does not exist."""

import difflib
from collections.abc import Iterable

from lmact.errors import LmactError


def unknown(kind: str, name: str, known: Iterable[str], prefix: str = "") -> LmactError:
    options = sorted(known)
    close = difflib.get_close_matches(name.lower(), options, n=1)
    guess = f" Did you mean {prefix}{close[0]}?" if close else ""
    choices = f" Choose from: {', '.join(options)}." if options else " Leave it out."
    return LmactError(f"Unknown {kind} '{prefix}{name[:100]}'.{guess}{choices}")

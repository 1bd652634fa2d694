"""Notices when a user's task or policy was edited but still has its old `version`.

Code is no part of a run's identity, or a harmless edit would orphan paid runs.
"""

import ast
import inspect
import logging
import sys
from contextlib import suppress

from lmact.core import digest
from lmact.policies.base import Policy
from lmact.system import cache_dir, write_atomically
from lmact.tasks.base import Task

_log = logging.getLogger(__name__)


def warn_if_edited(component: Task | Policy) -> None:
    """Once for each edit of the class's module, comments and layout aside."""
    kind = type(component)
    if kind.__module__.partition(".")[0] in ("lmact", "__main__"):
        return
    with suppress(OSError, TypeError, KeyError, SyntaxError):
        module = sys.modules[kind.__module__]
        code = digest(ast.dump(ast.parse(inspect.getsource(module))))
        key = [module.__file__, kind.__qualname__, component.version, sys.version]
        seen = cache_dir() / "classes" / digest(key)
        before = seen.read_text() if seen.exists() else None
        if before not in (None, code):
            _log.warning(
                "%s has changed since %s last ran. If it now plays or shows anything otherwise, "
                "set `version = %d` in the class, or stored pools and results are used again.",
                module.__file__,
                kind.__name__,
                component.version + 1,
            )
        if before != code:
            write_atomically(seen, code)

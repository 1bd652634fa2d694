"""Digests of a user's own code, so that an edit never shows the result of what was there before.

They are taken from the loaded objects and not from files, since that is what runs, and a notebook
has no file. Whatever the code refers to is followed: helpers, other classes, modules, constants,
closures and weights. Comments, docstrings and layout do not count. Neither do variables that the
code itself changes, such as a cache or a counter, nor the insides of installed libraries.
"""

import dataclasses
import dis
import enum
import functools
import hashlib
import importlib
import importlib.util
import re
import sys
import sysconfig
import types
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import PurePath
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from lmact.core import digest

_STANDARD_LIBRARY = sysconfig.get_path("stdlib")
_CODE = (type, types.FunctionType, types.ModuleType)
_CONSTRUCTORS = ("__init__", "__post_init__")
_CHANGING_METHODS = {
    *("add", "append", "appendleft", "clear", "discard", "extend", "insert", "pop", "popitem"),
    *("popleft", "remove", "setdefault", "subtract", "update"),
}
_VARIABLE_LOADS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF")
_ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD")
_DEEPEST_DATA = 20
# Training moves nearly every weight, so this many of each tensor show it.
_WEIGHTS_SAMPLED = 4096
# The digest of a value itself, and those of the code behind it.
_Reading: TypeAlias = tuple[str, dict[str, str]]
# One for each launch under way: by an object's id, the object and its reading.
_remembered: list[dict[int, tuple[object, _Reading]]] = []


def code_digest(value: object) -> str | None:
    """Stands for the user's code behind a class, function or object. None if there is none."""
    parts = code_parts(value)
    return digest(parts)[:12] if parts else None


def value_digest(value: object) -> str:
    """Stands for any setting that is no plain data, such as a function or an array."""
    return digest(_reading(value))[:12]


def code_parts(value: object) -> dict[str, str]:
    """The digest of each of the user's functions and constants behind `value`, by name."""
    return _reading(value)[1]


@contextmanager
def fixed_code() -> Iterator[None]:
    """Keeps each digest as it first was, so that a run's identity holds while it is played."""
    _remembered.append({})
    try:
        yield
    finally:
        _remembered.pop()


def _reading(value: object) -> _Reading:
    known = _remembered[0] if _remembered else {}
    if id(value) not in known:
        # The first pass finds the variables that the code changes, and a second leaves them out.
        reader = _Reader(value, set())
        reader = _Reader(value, reader.changed) if reader.changed else reader
        known[id(value)] = value, (digest(reader.described), reader.parts())
    return known[id(value)][1]


class _Bytecode(NamedTuple):
    digest: str
    # The variables from outside and the attributes that it reads.
    reads: set[str]
    # What it changes: `name` for a variable, `self.name` for an attribute that it sets on itself,
    # and `.name` for any other attribute.
    changes: set[str]
    # Each module that it imports, with the names that it takes from there.
    imports: set[tuple[str, tuple[str, ...]]]


class _Reader:
    def __init__(self, root: object, ignored: set[str]) -> None:
        self.changed: set[str] = set()
        self._ignored = ignored
        self._found: defaultdict[str, set[str]] = defaultdict(set)
        self._seen: dict[int, object] = {}
        self._open: set[int] = set()
        self._waiting: list[Any] = []
        # A task or policy is the user's own even if its package is installed.
        is_component = isinstance(root, type) and dataclasses.is_dataclass(root)
        self._package = root.__module__.partition(".")[0] if is_component else None
        self.described = self._describe(root)
        while self._waiting:
            self._follow(self._waiting.pop())
        if self._found and not isinstance(root, type | types.FunctionType):
            self._found[type(root).__name__].add(digest(self.described))

    def parts(self) -> dict[str, str]:
        return {name: digest(sorted(each))[:12] for name, each in sorted(self._found.items())}

    def _follow(self, value: Any) -> None:
        if isinstance(value, types.FunctionType):
            self._follow_function(value)
            return
        prefix, members = "", dict(vars(value))
        if isinstance(value, type):
            prefix = f"{value.__name__}."
            self._note(value.__name__, value.__bases__)
            for field in getattr(value, "__dataclass_fields__", {}).values():
                # Settings count by their values, in a run's identity.
                if field._field_type is dataclasses._FIELD and field.init:  # type: ignore[attr-defined]
                    members.pop(field.name, None)
        for name, member in members.items():
            is_special = name.startswith(("__", "_abc_")) and not _is_written_by_hand(member)
            # Which of a package's modules are loaded varies.
            if not (is_special or (isinstance(member, types.ModuleType) and "__path__" in members)):
                self._note(prefix + name, member, prefix and f".{name}")

    def _follow_function(self, function: types.FunctionType) -> None:
        code = function.__code__
        bytecode = _bytecode(code)
        self.changed |= bytecode.changes
        defaults = self._describe([function.__defaults__, function.__kwdefaults__])
        self._found[_name(function)].add(digest([bytecode.digest, defaults]))
        for name in bytecode.reads & function.__globals__.keys() - {*code.co_freevars}:
            if not name.startswith("__"):
                self._note(name, function.__globals__[name])
                self._follow_submodules(function.__globals__[name], bytecode.reads)
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):
                self._note(name, cell.cell_contents)
        for module, names in bytecode.imports:
            # The import may be one that fails, in a branch that is never taken.
            with suppress(ImportError, ValueError):
                full = importlib.util.resolve_name(module, function.__globals__.get("__package__"))
                self._follow_import(full, names)

    def _follow_submodules(self, package: object, reads: set[str]) -> None:
        if isinstance(package, types.ModuleType) and "__path__" in vars(package):
            for name, member in list(vars(package).items()):
                if f".{name}" in reads and isinstance(member, types.ModuleType):
                    self._refer_to(member)
                    self._follow_submodules(member, reads - {f".{name}"})

    def _follow_import(self, module: str, names: tuple[str, ...]) -> None:
        package = module.partition(".")[0]
        spec = None if package == "__main__" else importlib.util.find_spec(package)
        if not spec:
            return
        if self._is_own(package, spec.origin or next(iter(spec.submodule_search_locations or ()))):
            self._describe(loaded := __import__(module, fromlist=names or ["__name__"]))
            for name in names:
                self._note(name, getattr(loaded, name, None))

    def _note(self, name: str, value: object, changed_as: str = "") -> None:
        if (changed_as or name) in self._ignored and not isinstance(value, _CODE):
            self._refer_to(type(value))
        else:
            self._found[name].add(digest(self._describe(value)))

    def _describe(self, value: Any) -> Any:
        """`value` as JSON data. Functions, classes and modules stand by name, and are followed."""
        if value is None or isinstance(value, bool | int | float | str):
            return repr(value)
        if isinstance(value, _CODE):
            return self._refer_to(value)
        if id(value) in self._open or len(self._open) > _DEEPEST_DATA:
            return "..."
        self._open.add(id(value))
        try:
            return [self._refer_to(type(value)), self._contents(value)]
        finally:
            self._open.remove(id(value))

    def _contents(self, value: Any) -> Any:
        if isinstance(
            value, bytes | complex | range | PurePath | re.Pattern | enum.Enum | np.generic
        ):
            return repr(getattr(value, "pattern", value))
        if isinstance(value, list | tuple | deque):
            return [self._describe(each) for each in value]
        if isinstance(value, set | frozenset):
            return sorted(digest(self._describe(each)) for each in value)
        if isinstance(value, dict | types.MappingProxyType):
            return [self._describe(pair) for pair in value.items()]
        if isinstance(value, np.ndarray):
            if value.dtype.hasobject:
                return self._describe(value.tolist())
            return [value.shape, hashlib.sha256(value.tobytes()).hexdigest()]
        if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
            sample = value.detach().flatten()[:: value.numel() // _WEIGHTS_SAMPLED + 1]
            return [value.shape, self._contents(sample.cpu().double().numpy())]
        if torch and isinstance(value, torch.nn.Module):
            return self._describe(dict(value.state_dict()))
        return self._describe(self._members(value))

    def _members(self, value: Any) -> list[Any]:
        """What an object holds, if it is the user's own or only wraps something."""
        if isinstance(value, functools.partial):
            return [value.func, value.args, value.keywords]
        if isinstance(value, types.MethodType):
            return [value.__func__, value.__self__]
        if isinstance(value, types.BuiltinFunctionType | types.MethodDescriptorType):
            return [value.__qualname__]
        if isinstance(value, property):
            return [value.fget]
        if isinstance(value, functools.cached_property):
            return [value.func]
        if isinstance(value, staticmethod | classmethod):
            return [value.__func__]
        held: Mapping[str, Any] = getattr(value, "__dict__", {})
        if "__wrapped__" in held:
            return [held["__wrapped__"]]
        if dataclasses.is_dataclass(value):
            held = {f.name: getattr(value, f.name) for f in dataclasses.fields(value) if f.init}
        elif not (self._owns(type(value)) or isinstance(value, types.SimpleNamespace)):
            # Of a library's object, such as a pipeline, only weights count.
            network = getattr(getattr(sys.modules.get("torch"), "nn", None), "Module", ())
            return [each for each in held.values() if isinstance(each, network)]
        kept = (name for name in held if not {f".{name}", f"self.{name}"} & self._ignored)
        return [(name, held[name]) for name in sorted(kept)]

    def _refer_to(self, value: Any) -> Any:
        if id(value) not in self._seen:
            self._seen[id(value)] = value
            if self._owns(value):
                self._waiting.append(value)
            elif isinstance(value, types.FunctionType):
                # A library's decorator.
                self._describe(getattr(value, "__wrapped__", None))
        return _name(value)

    def _owns(self, value: Any) -> bool:
        if isinstance(value, types.FunctionType):
            scope = value.__globals__
        elif isinstance(value, types.ModuleType):
            scope = vars(value)
        else:
            loaded = sys.modules.get(value.__module__)
            scope = vars(loaded) if loaded else {"__name__": value.__module__}
        file = scope.get("__file__") or next(iter(scope.get("__path__") or ()), None)
        return self._is_own(str(scope.get("__name__")).partition(".")[0], file)

    def _is_own(self, package: str, file: str | None) -> bool:
        if package == "lmact":
            return False
        if package in (self._package, "__main__"):
            return True
        if file in (None, "built-in", "frozen"):
            loaded = sys.modules.get(package)
            return package not in sys.stdlib_module_names and not getattr(loaded, "__file__", None)
        return not re.search(r"(site|dist)-packages", str(file)) and not str(file).startswith(
            _STANDARD_LIBRARY
        )


def _name(value: Any) -> str:
    """Without the module, so that code may move from a notebook into a file."""
    return str(getattr(value, "__qualname__", value.__name__)).rpartition("<locals>.")[2]


def _is_written_by_hand(member: object) -> bool:
    """Whether a special member is a method, and not one of those that `dataclass` writes."""
    if not isinstance(member, types.FunctionType) or member.__name__ == "__repr__":
        return False
    return not member.__code__.co_qualname.startswith("__create_fn__")


@functools.lru_cache(maxsize=4096)
def _bytecode(code: types.CodeType) -> _Bytecode:
    steps = [each for each in dis.get_instructions(code) if each.opname != "NOP"]
    reads = set(filter(None, map(_loaded, steps)))
    changes = _changes(code, steps)
    imports: set[tuple[str, tuple[str, ...]]] = set()
    described: list[Any] = [code.co_varnames, code.co_exceptiontable.hex()]
    for index, step in enumerate(steps):
        argument = step.argval
        if isinstance(argument, types.CodeType):
            inner = _bytecode(argument)
            reads, changes, imports = (
                reads | inner.reads,
                changes | inner.changes,
                imports | inner.imports,
            )
            argument = inner.digest
        elif isinstance(argument, frozenset):
            argument = sorted(map(repr, argument))
        elif step.opname == "IMPORT_NAME":
            level, names = (each.argval for each in steps[index - 2 : index])
            imports.add(("." * level + argument, names or ()))
        described.append([step.opname, repr(argument)])
    return _Bytecode(digest(described), reads, changes, imports)


def _changes(code: types.CodeType, steps: list[dis.Instruction]) -> set[str]:
    """The names in `calls += 1`, `cache[key] = value`, `self.seen.append(item)` and the like."""
    if code.co_name in _CONSTRUCTORS:
        return set()

    changed, on_self = set(), set()
    # By where an expression begins in the source: the last name loaded there so far.
    last: dict[object, str | None] = {}
    for step in steps:
        start = step.positions and (step.positions.lineno, step.positions.col_offset)
        calls_changer = step.opname in _ATTRIBUTE_LOADS and step.argval in _CHANGING_METHODS
        if step.opname in ("STORE_GLOBAL", "STORE_DEREF"):
            is_local = step.argval in code.co_cellvars
            changed.add(None if is_local else step.argval)
        elif step.opname == "STORE_ATTR":
            owner = "self" if start in on_self else ""
            changed.add(f"{owner}.{step.argval}")
        elif calls_changer or step.opname in ("STORE_SUBSCR", "DELETE_SUBSCR"):
            changed.add(last.get(start))
        elif name := _loaded(step):
            last[start] = name
        if step.argval == "self":
            on_self.add(start)
    return {name for name in changed if name}


def _loaded(step: dis.Instruction) -> str | None:
    if step.opname in _ATTRIBUTE_LOADS:
        return f".{step.argval}"
    return step.argval if step.opname in _VARIABLE_LOADS else None

"""Rewrites a model's code to count its own operations, since the sandbox can only limit time.

The code is parsed here, and never run. The count keeps results equal between machines; safety is
the sandbox's job alone.
"""

import ast
import warnings
from collections.abc import Mapping
from dataclasses import dataclass

# They only compute, and none makes an endless iterator, whose rounds could not be counted.
MODULES = ("collections", "json", "math", "random", "re", "typing")
# The sandbox hands a call of this undefined function to the host, so the code cannot catch it.
OVERRUN = "_lmact_overrun"
# Built-ins are bound as defaults, since the code may give their names to something else.
PRELUDE = f"""
_lmact_left = [0]

def _lmact_count():
    _lmact_left[0] -= 1
    if _lmact_left[0] < 0:
        {OVERRUN}()
    return True

def _lmact_scan(items, kinds=(str, list, tuple, range, dict, set), isinstance=isinstance, len=len):
    if isinstance(items, kinds):
        _lmact_left[0] -= len(items) // 100
        if _lmact_left[0] < 0:
            {OVERRUN}()
    return items

def _lmact_search(items, kinds=(str, list, tuple)):
    return _lmact_scan(items, kinds)
"""
_LONGEST, _DEEPEST = 200_000, 100
_UNCOUNTED = ("eval", "exec", "compile", "__import__")
_SCANNING_FUNCTIONS = ("all", "any", "dict", "list", "max", "min", "set", "sorted", "sum", "tuple")
_SCANNING_METHODS = ("copy", "count", "index", "insert", "remove", "reverse", "sort")


class CodeError(Exception):
    """A fault of the written code, in words that are the same on every machine."""


@dataclass(frozen=True)
class Counted:
    text: str
    # For each line of `text`, its number in the code as it was written.
    lines: Mapping[int, int]


def counted(code: str) -> Counted:
    """The `code` with its counting, to be run after `PRELUDE`. Raises `CodeError`."""
    with warnings.catch_warnings(action="ignore"):
        tree = ast.fix_missing_locations(_Counter().visit(_parsed(code)))
        try:
            text = ast.unparse(tree)
            pairs = zip(ast.walk(ast.parse(text)), ast.walk(tree), strict=False)
        except (SyntaxError, ValueError):
            raise CodeError("SyntaxError: an expression is too intricate; split it up") from None
    lines = {
        new.lineno: old.lineno
        for new, old in pairs
        if isinstance(new, ast.stmt) and isinstance(old, ast.stmt)
    }
    return Counted(text, lines)


def _parsed(code: str) -> ast.Module:
    too_large = CodeError("SyntaxError: the code is too long or too deeply nested")
    if len(code) > _LONGEST:
        raise too_large
    try:
        tree = ast.parse(code)
    except SyntaxError as error:
        raise CodeError(f"SyntaxError: {error.msg} (line {error.lineno or 1})") from None
    except ValueError:
        raise CodeError("SyntaxError: the code holds a character that Python forbids") from None
    except (RecursionError, MemoryError):
        raise too_large from None
    level: list[ast.AST] = [tree]
    for _ in range(_DEEPEST):
        level = [child for node in level for child in ast.iter_child_nodes(node)]
        for node in level:
            _check(node)
    if level:
        raise too_large
    return tree


def _check(node: ast.AST) -> None:
    match node:
        case ast.Import(names=names) if any(each.name not in MODULES for each in names):
            fault = f"ImportError: only {', '.join(MODULES)} can be imported"
        case ast.ImportFrom(module=module) if module not in MODULES:
            fault = f"ImportError: only {', '.join(MODULES)} can be imported"
        case ast.Name(id=name) if name in _UNCOUNTED or name.startswith("_lmact"):
            fault = f"NameError: {name} is not available"
        case ast.Call(func=ast.Name(id="iter"), args=[_, _]):
            fault = "TypeError: iter takes one argument here"
        case _:
            return
    raise CodeError(f"{fault} (line {node.lineno})")


def _call(name: str, *arguments: ast.expr) -> ast.Call:
    return ast.Call(ast.Name(name, ast.Load()), list(arguments), [])


class _Counter(ast.NodeTransformer):
    """Counts each call, each round of a loop, and each 100 items that a built-in goes through."""

    def visit(self, node: ast.AST) -> ast.AST:
        self.generic_visit(node)
        count = _call("_lmact_count")
        match node:
            case ast.For() | ast.While() | ast.FunctionDef() | ast.AsyncFunctionDef():
                node.body.insert(0, ast.Expr(count))
            case ast.Name(id="__name__", ctx=ast.Load()):
                # As in an imported module, so that a block that tries the function is not run.
                return ast.Constant("policy")
            case ast.Lambda():
                node.body = ast.BoolOp(ast.And(), [count, node.body])
            case ast.comprehension():
                node.ifs.insert(0, count)
            case ast.Compare(ops=[ast.In() | ast.NotIn()]):
                node.comparators = [_call("_lmact_search", *node.comparators)]
            case ast.Call(func=ast.Name(id=name), args=[items, *_]) if name in _SCANNING_FUNCTIONS:
                if not isinstance(items, ast.Starred):
                    node.args[0] = _call("_lmact_scan", items)
            case ast.Call(func=ast.Attribute() as method) if method.attr in _SCANNING_METHODS:
                method.value = _call("_lmact_scan", method.value)
            case (
                ast.BinOp(op=ast.Add(), left=ast.List() | ast.Tuple())
                | ast.BinOp(op=ast.Add(), right=ast.List() | ast.Tuple())
                | ast.Subscript(slice=ast.Slice(), ctx=ast.Load())
            ):
                return _call("_lmact_scan", node)
        return node

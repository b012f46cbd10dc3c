"""A digest of what a function in a config file does."""

import ast
import hashlib
import inspect
import numbers
import site
import sysconfig
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


def code_digest(name: str, program: Mapping[str, Any]) -> str:
    """Covers the name's definition and all that it uses in its file, and the whole of any of the
    user's other files that those come from. Not comments, layout, or installed packages.
    """
    statements = _parsed(program["__file__"]).body
    used, pending = set(), {name}
    while pending:
        used |= pending
        needed = [s for s in statements if used.intersection(_defined_by(s))]
        pending = {name for statement in needed for name in _names_in(statement)} - used
    values = [program[name] for name in sorted(used) if name in program]
    files = dict.fromkeys(filter(None, map(_users_file, values)))
    # A number may come from outside the code, as from the environment.
    constants = [float(value) for value in values if isinstance(value, numbers.Real)]
    content = _canonical([needed, [_parsed(file) for file in files], constants])
    return hashlib.sha256(ascii(content).encode()).hexdigest()[:12]


def _parsed(file: str) -> ast.Module:
    return ast.parse(Path(file).read_bytes())


def _names_in(node: ast.AST) -> set[str]:
    return {inner.id for inner in ast.walk(node) if isinstance(inner, ast.Name)}


def _defined_by(node: ast.AST) -> Iterator[str]:
    """The top-level names that a statement binds, or may change in place."""
    if isinstance(node, _DEFINITIONS):
        yield node.name
    elif isinstance(node, ast.alias):
        yield (node.asname or node.name).partition(".")[0]
    elif isinstance(getattr(node, "ctx", None), ast.Store):
        yield from _names_in(node)
    elif isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
        if isinstance(node.value.func, ast.Attribute):
            yield from _names_in(node.value.func)
    else:
        for child in ast.iter_child_nodes(node):
            yield from _defined_by(child)


def _users_file(value: Any) -> str | None:
    """The source of an imported value, unless it belongs to an installed package or to ours."""
    file = getattr(inspect.getmodule(value), "__file__", None) or ""
    if not file.endswith(".py"):
        return None
    installed = sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()
    libraries = [Path(folder).resolve() for folder in installed]
    libraries.append(Path(__file__).resolve().parents[1])
    return None if any(map(Path(file).resolve().is_relative_to, libraries)) else file


def _canonical(node: Any) -> Any:
    """Unlike `ast.dump`, the same under every version of Python, and without docstrings."""
    if isinstance(node, list):
        return [_canonical(item) for item in node if not _is_bare_constant(item)]
    if not isinstance(node, ast.AST):
        return node
    fields = [(name, _canonical(value)) for name, value in ast.iter_fields(node)]
    return type(node).__name__, [field for field in fields if field[1] not in (None, [])]


def _is_bare_constant(node: Any) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)

"""Writes ot_reference.md from the docstrings of `tomo_jax.ot`.

python docs/build_ot_reference.py
"""

import ast
import inspect
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tomo_jax import ot

PAGE = Path(__file__).with_name("ot_reference.md")


def reference() -> str:
    head = (
        f"# `tomo_jax.ot` reference\n{inspect.getdoc(ot)}\n\nThe guide is [ot.md](ot.md). "
        "`python docs/build_ot_reference.py` makes this page from the docstrings."
    )
    return "\n\n".join([head, *(_section(name, getattr(ot, name)) for name in ot.__all__)]) + "\n"


def _section(name: str, item: Any) -> str:
    members = list(_members(item)) if inspect.isclass(item) else []
    table = ["", "| Member | Meaning |", "|---|---|", *members] if members else []
    return "\n".join([f"## {name}", *_call(name, item), inspect.getdoc(item) or "", *table])


def _call(name: str, item: Any) -> list[str]:
    if item in (ot.Problem, ot.Transport):  # Nobody calls these.
        return []
    signature = inspect.signature(item)
    bare = [p.replace(annotation=p.empty) for p in signature.parameters.values()]
    return ["```python", f"{name}{inspect.Signature(bare)}", "```"]


def _members(cls: type) -> Iterator[str]:
    """Python keeps no docstring of a field, so they are read from the source."""
    if cls is ot.Problem:
        return
    definition: Any = ast.parse(inspect.getsource(cls)).body[0]
    for node, following in itertools.pairwise([*definition.body, None]):
        if isinstance(node, ast.AnnAssign) and isinstance(following, ast.Expr):
            name, text = ast.unparse(node.target), ast.literal_eval(following.value)
        elif isinstance(node, ast.FunctionDef) and ast.get_docstring(node):
            name, text = node.name, ast.get_docstring(node)
        else:
            continue
        yield f"| `{name}` | {' '.join(text.split())} |"


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")

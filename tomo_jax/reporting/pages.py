"""Fills the templates of reports and model cards."""

import base64
import functools
from pathlib import Path
from typing import Any

import jinja2

from tomo_jax.reporting.tables import markdown_text
from tomo_jax.runtime.files import write_text

_MEDIA_TYPES = {".svg": "image/svg+xml", ".png": "image/png", ".jpg": "image/jpeg"}


def write_page(path: Path, template: str, **values: Any) -> None:
    """Users' text stays text: all values are escaped, for HTML or for Markdown."""
    write_text(path, _environment(template.endswith(".html")).get_template(template).render(values))


def data_url(content: bytes, suffix: str) -> str:
    return f"data:{_MEDIA_TYPES[suffix]};base64,{base64.b64encode(content).decode()}"


def figures_in(*folders: Path) -> dict[str, str]:
    """By name. A later folder's figure replaces an earlier one's."""
    files = (file for folder in folders for file in sorted(folder.glob("*")))
    return {f.stem: data_url(f.read_bytes(), f.suffix) for f in files if f.suffix in _MEDIA_TYPES}


@functools.cache
def _environment(is_html: bool) -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=is_html,
        finalize=None if is_html else lambda value: markdown_text(str(value)),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["score"] = lambda value: "–" if value is None else f"{value:.1f}"
    return environment

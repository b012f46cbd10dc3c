"""The figures that the two papers print."""

import tomllib
from importlib import resources
from typing import Any

PROTOCOL = (
    "Published figures are VOC 2007 AP50 on the target's test split, quoted and not rerun. The "
    "ToMo-UDA authors' code leaves images with no detection out of the score, chooses the "
    "checkpoint by the target's labels, and also trains four domain discriminators. Ours counts "
    "every image, scores the last averaged weights, and has discriminators only with "
    "adversarial.enabled."
)
COST_PROTOCOL = (
    "The paper timed an RTX 3090 and does not say what its FLOPs cover or which layers it froze."
)


def published(data: str, source: str, target: str, study: str | None) -> dict[str, Any] | None:
    """A table's citation and its rows, each a dict by column. A list of methods quotes `main`."""
    tables = tomllib.loads(
        resources.files(__package__).joinpath("published.toml").read_text("utf-8")
    )
    table = tables.get(data, {}).get(f"{source}-{target}", {}).get(study or "main")
    if not table:
        return None
    rows = {
        name: dict(zip(table["columns"], row, strict=True)) for name, row in table["rows"].items()
    }
    return {"citation": table["citation"], "rows": rows}

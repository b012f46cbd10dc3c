"""Count a domain's images and boxes, draw them, and list every fault."""

import argparse
import collections
import logging
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tomo_jax.commands.arguments import add_config, place
from tomo_jax.errors import UserError, listing
from tomo_jax.runtime import remote

if TYPE_CHECKING:
    from tomo_jax.training.checkup import Checkup

_FINEST_STRIDE, _PRINTED_FAULTS = 8, 50
log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    what = parser.add_mutually_exclusive_group(required=True)
    what.add_argument("--input", type=place, help="a folder or a label file")
    add_config(parser, what)
    parser.add_argument("--output", type=place, default="runs/check", help="default: runs/check")


def run(arguments: argparse.Namespace) -> None:
    from tomo_jax.config.resolution import resolve
    from tomo_jax.config.settings import read_settings

    lone = {"data.source": arguments.input} if arguments.input else {}
    settings = read_settings(arguments.config or "custom", arguments.overrides | lone)
    earlier = None
    if "model.weights" in settings:  # Only then is JAX worth loading.
        from tomo_jax.training import identity, warm_start

        earlier = warm_start.earlier_model(settings["model.weights"])
        identity.portable(resolve(settings, devices=1, on_cpu=True))  # Finds a missing file.
    inherited = warm_start.inherited(earlier, settings) if earlier else None
    values = resolve(settings, devices=1, on_cpu=True, inherited=inherited)

    from tomo_jax.reporting.overlays import overlay_folder
    from tomo_jax.runtime.files import write_json
    from tomo_jax.training.checkup import check

    output = remote.mirror(arguments.output)
    pictures = overlay_folder(output / "pictures")
    found = check(values, is_task=not lone, classes=earlier.classes if earlier else None)
    document = _document(found)
    write_json(output / "check.json", document)
    _draw(found, values, pictures)
    print(_text(document, values["size"]))
    log.info("Wrote check.json and pictures/ to %s.", output)
    remote.push(output)
    if found.blocking:
        raise UserError(f"Training would refuse this data: {found.blocking[0]}")


def _total(parts: Iterable[dict[str, Any]]) -> dict[str, Any]:
    images, classes = 0, collections.Counter[str]()
    for part in parts:
        images += part["images"]
        classes.update(part["classes"])
    return {"images": images, "boxes": classes.total(), "classes": dict(classes)}


def _document(found: "Checkup") -> dict[str, Any]:
    def sizes(sides: list[float]) -> dict[str, float]:
        tiny = sum(side < _FINEST_STRIDE for side in sides) / len(sides)
        return {"median": round(sorted(sides)[len(sides) // 2], 1), "below_stride": round(tiny, 3)}

    domains = {
        role: _total(summary.splits.values())
        | {"splits": summary.splits}
        | {"short_sides": {name: sizes(sides) for name, sides in summary.short_sides.items()}}
        for role, summary in found.domains.items()
    }
    faults = {"faults": found.blocking + found.others, "blocking": found.blocking}
    return _total(domains.values()) | faults | {"notes": found.notes, "domains": domains}


def _text(document: dict[str, Any], size: str) -> str:
    from tomo_jax.reporting.tables import Table, as_plain_text

    lines = []
    for role, domain in document["domains"].items():
        splits, sides = domain["splits"].values(), domain["short_sides"]
        rows = [
            [key, *(str(split[key]) for split in splits), "", ""] for key in ("images", "groups")
        ]
        for name in domain["classes"]:
            counts = (str(split["classes"].get(name, 0)) for split in splits)
            rows.append(
                [name, *counts, str(sides[name]["median"]), f"{sides[name]['below_stride']:.0%}"]
            )
        header = ["", *domain["splits"], "median short side", f"under {_FINEST_STRIDE} px"]
        title = role if len(document["domains"]) > 1 else "input"
        lines.append(
            as_plain_text(
                Table(f"The {title}; sides in the network's pixels at size {size}", header, rows)
            )
        )
        if tiny := [name for name in sides if sides[name]["median"] < _FINEST_STRIDE]:
            lines.append(
                f"Most boxes of {listing(tiny, 20)} are thinner than the finest stride, and "
                "hard to find. Use a larger size, or raise data.short_side and data.long_side."
            )
    faults, blocking = document["faults"], len(document["blocking"])
    marked = [f"{'refused' if i < blocking else 'note'}: {fault}" for i, fault in enumerate(faults)]
    lines += [*document["notes"], f"{len(faults)} faults, of which {blocking} stop training."]
    return "\n".join([*lines, listing(marked, _PRINTED_FAULTS, "\n")]).strip()


def _draw(found: "Checkup", values: dict[str, Any], folder: Path) -> None:
    from tomo_jax.reporting.figures.checkup import (
        draw_box_sizes,
        draw_contact_sheet,
        draw_grey_levels,
    )

    domains = {role: summary for role, summary in found.domains.items() if summary.examples}
    classes = [*dict.fromkeys(name for summary in domains.values() for name in summary.short_sides)]
    strides = [_FINEST_STRIDE << level for level in range(values["model.levels"])]
    for role, summary in domains.items():
        prefix = f"{role}_" if len(found.domains) > 1 else ""
        draw_contact_sheet(folder / f"{prefix}contact_sheet.png", summary.examples, classes)
        if summary.short_sides:
            sides = {name: summary.short_sides.get(name, []) for name in classes}
            title = f"Boxes as the network sees them at size {values['size']}"
            draw_box_sizes(folder / f"{prefix}box_sizes.png", sides, strides, title)
    if domains:
        histograms = {role: summary.grey_levels for role, summary in domains.items()}
        draw_grey_levels(folder / "histograms.png", histograms, values["ne.black_level"])

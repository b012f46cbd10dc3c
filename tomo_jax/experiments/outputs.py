"""A comparison's tables and figures."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tomo_jax.evaluation.matches import Matches
from tomo_jax.evaluation.precision import METRICS
from tomo_jax.experiments.comparison import run_folder
from tomo_jax.experiments.studies import SWEPT_WEIGHTS, Plan, weights_row
from tomo_jax.experiments.summary import INTERVALS
from tomo_jax.reporting.charts import precision_chart, precision_curve
from tomo_jax.reporting.figures.detections import Examples, draw_detections
from tomo_jax.reporting.figures.embedding import Embedding, draw_embeddings
from tomo_jax.reporting.pages import figures_in, write_page
from tomo_jax.reporting.tables import Table, as_latex, as_markdown
from tomo_jax.runtime.files import read_arrays, write_table, write_text
from tomo_jax.runtime.run_folder import RunFolder

_MOST_DRAWN = 8
_NONE = "–"
_COSTS = {
    "parameters": ("Parameters (M)", 1e6),
    "flops": ("GFLOPs", 1e9),
    "step_seconds": ("Step (s)", 1),
}

Json = dict[str, Any]


def _tables_and_notes(document: Json) -> tuple[list[Table], list[str]]:
    tables = [table for entry in document["directions"] for table in _tables(document, entry)]
    notes = document["notes"]
    if document["study"] != "cost":
        seeds = ", ".join(map(str, document["seeds"]))
        method = (
            f"Percent; mean ± standard deviation over the seeds {seeds}. "
            "The interval is a paired bootstrap over patients, or images where none is named."
        )
        notes = [method, *notes]
    return tables, notes


def write_tables(document: Json, workdir: Path) -> str:
    """compare.md, .tex and .csv. Returns the Markdown."""
    tables, notes = _tables_and_notes(document)
    markdown = as_markdown(tables, notes)
    write_text(workdir / "compare.md", markdown)
    write_text(workdir / "compare.tex", as_latex(tables, notes))
    rows = [row for entry in document["directions"] for row in _flat_rows(document, entry)]
    columns = list(dict.fromkeys(column for row in rows for column in row))
    write_table(workdir / "compare.csv", [columns, *([r.get(c) for c in columns] for r in rows)])
    return markdown


def write_figures(document: Json, plan: Plan, workdir: Path) -> None:
    """The first seed's detections and features, side by side, where the runs saved them."""
    output = RunFolder(workdir)
    for direction, entry in zip(plan.directions, document["directions"], strict=True):
        name = f"{direction.source}-{direction.target}"
        variants = list(direction.variants)[:_MOST_DRAWN]
        runs = {v: run_folder(workdir, direction, v, plan.seeds[0]) for v in variants}
        classes = list(entry["methods"][variants[0]].get("per_class", ()))
        examples = {
            v: read_arrays(r.examples, Examples) for v, r in runs.items() if r.examples.exists()
        }
        points = {
            v: read_arrays(r.embedding, Embedding) for v, r in runs.items() if r.embedding.exists()
        }
        if classes and examples:
            draw_detections(output.private_figures / f"detections-{name}.png", examples, classes)
        if classes and points:
            draw_embeddings(output.figures / f"embedding-{name}.svg", points, classes)


def write_reports(document: Json, plan: Plan, workdir: Path) -> None:
    """report.html, and one with the user's pixels under private/."""
    output, is_scored, charts = RunFolder(workdir), plan.study != "cost", []
    for direction in plan.directions if is_scored else ():
        runs = {v: run_folder(workdir, direction, v, plan.seeds[0]) for v in direction.variants}
        files = {variant: run.matches(f"target_{plan.split}") for variant, run in runs.items()}
        matches = {variant: read_arrays(file, Matches) for variant, file in files.items()}
        curves = {v: precision_curve(m.hits, m.true_counts.sum()) for v, m in matches.items()}
        charts.append(precision_chart(f"{direction.source}→{direction.target}", curves))
    tables, notes = _tables_and_notes(document)
    values = {"tables": tables, "notes": notes, "charts": charts, "scored": is_scored}
    for path, folders in (
        (output.report, [output.figures]),
        (output.private_report, [output.figures, output.private_figures]),
    ):
        shown = {"private": path != output.report, "figures": figures_in(*folders)}
        write_page(path, "comparison.html", synthetic=document["synthetic"], **values, **shown)


def _tables(document: Json, entry: Json) -> Iterator[Table]:
    title = f"{entry['source']}→{entry['target']} at size {entry['size']}"
    title += " (synthetic)" if entry["synthetic"] else ""
    if document["study"] == "cost":
        yield _cost_table(f"{title}: one step on {entry['devices']}", entry)
        return
    title += f", the target's {document['split']} split"
    yield _summary_table(f"{title}: {entry['images']} images in {entry['groups']} groups", entry)
    yield _class_table(f"{title}: VOC 2007 AP50 by class", entry)
    if document["study"] == "weights":
        yield _weights_table(f"{title}: VOC 2007 AP50 by α and β", entry)


def _summary_table(title: str, entry: Json) -> Table:
    paper = ["Published VOC07"] if entry["published"] else []
    header = ["Method", "AP50", "VOC07", *paper, "AP50:95", "Source AP50"]
    over = f"over {entry['baseline']} (95%)"
    header += ["Gap closed", f"AP50 {over}", "AP50:95 gap closed", f"AP50:95 {over}"]
    rows = []
    for name, row in entry["methods"].items():
        quoted = [_number(_quoted(entry, name).get("mean"), 2) for _ in paper]
        rows.append(
            [
                name,
                *(_spread(row["ap50"]), _spread(row["ap50_voc07"]), *quoted),
                *(_spread(row["ap"]), _spread(row["source_ap50"])),
                *(*_progress(row, "ap50"), *_progress(row, "ap")),
            ]
        )
    return Table(title, header, rows)


def _progress(row: Json, metric: str) -> tuple[str, str]:
    """The share of the gap that is closed, and the gain with its interval."""
    closed, gain = row["gap_closed"][metric], row["gain"]
    share = _NONE if closed is None else f"{closed:.0f}%"
    if not gain:
        return share, _NONE
    interval = gain[INTERVALS[metric]]
    bounds = " ({:+.1f} to {:+.1f})".format(*interval) if interval else ""
    return share, f"{gain[metric]:+.1f}{bounds}"


def _class_table(title: str, entry: Json) -> Table:
    classes = list(entry["methods"][entry["baseline"]]["per_class"])
    rows = [
        [name, *(_number(_mean(x["ap50_voc07"])) for x in (*row["per_class"].values(), row))]
        for name, row in entry["methods"].items()
    ]
    if paper := entry["published"]:
        title += f", with the figures of {paper['citation']}"
        rows += [
            [f"{name}, published", *(_number(row.get(c), 2) for c in (*classes, "mean"))]
            for name, row in paper["rows"].items()
            if len(row) > 1
        ]
    return Table(title, ["Method", *classes, "Mean"], rows)


def _weights_table(title: str, entry: Json) -> Table:
    def cell(name: str) -> str:
        quoted = f" (published {_quoted(entry, name)['mean']})" if entry["published"] else ""
        return _number(_mean(entry["methods"][name]["ap50_voc07"])) + quoted

    rows = [
        [f"α = {a:g}", *(cell(weights_row(a, b)) for b in SWEPT_WEIGHTS)] for a in SWEPT_WEIGHTS
    ]
    return Table(title, ["", *(f"β = {b:g}" for b in SWEPT_WEIGHTS)], rows)


def _cost_table(title: str, entry: Json) -> Table:
    rows = list(entry["methods"].items())
    if paper := entry["published"]:
        title += f", with the figures of {paper['citation']}"
        rows += [(f"{name}, published", row) for name, row in paper["rows"].items()]
    cells = [
        [n, *(f"{row[key] / unit:.3f}" for key, (_, unit) in _COSTS.items())] for n, row in rows
    ]
    return Table(title, ["Method", *(heading for heading, _ in _COSTS.values())], cells)


def _flat_rows(document: Json, entry: Json) -> Iterator[Json]:
    """One row of plain numbers for each method."""
    for name, row in entry["methods"].items():
        flat = {key: entry[key] for key in ("source", "target", "size", "synthetic")}
        flat["method"] = name
        if document["study"] == "cost":
            yield flat | row | {f"published_{k}": v for k, v in _quoted(entry, name).items()}
            continue
        flat |= {"split": document["split"], "seeds": len(document["seeds"])}
        for metric in METRICS:
            flat |= {metric: row[metric]["mean"], f"{metric}_std": row[metric]["std"]}
            flat[f"{metric}_gap_closed"] = row["gap_closed"][metric]
        gain = row["gain"] or {}
        low, high = gain.get("interval") or (None, None)
        flat |= {"gain": gain.get("ap50"), "gain_low": low, "gain_high": high}
        flat["source_ap50"] = _mean(row["source_ap50"])
        flat |= {f"voc07 {c}": _mean(x["ap50_voc07"]) for c, x in row["per_class"].items()}
        low, high = gain.get("ap_interval") or (None, None)
        flat |= {"ap_gain": gain.get("ap"), "ap_gain_low": low, "ap_gain_high": high}
        yield flat | {f"published {c}": value for c, value in _quoted(entry, name).items()}


def _quoted(entry: Json, name: str) -> Json:
    return entry["published"]["rows"].get(name, {}) if entry["published"] else {}


def _mean(spread: Json | None) -> float | None:
    return spread["mean"] if spread else None


def _number(value: float | None, digits: int = 1) -> str:
    return _NONE if value is None else f"{value:.{digits}f}"


def _spread(spread: Json | None) -> str:
    deviation = f" ± {spread['std']:.1f}" if spread and spread["std"] is not None else ""
    return _number(_mean(spread)) + deviation

"""How well the verdict's index ranks models by their true AP50 on the target's val split.

python benchmarks/verdict.py FOLDER

Takes every finished run below the folder, and each checkpoint that `train.validate_every` logged.
"""

import argparse
import json
from pathlib import Path

from scipy.stats import spearmanr

from tomo_jax.runtime.event_log import read_scalars
from tomo_jax.runtime.run_folder import RunFolder


def points_of(run: RunFolder) -> list[tuple[float, float]]:
    results, scalars = json.loads(run.results.read_bytes()), read_scalars(run.tensorboard)
    logged = (dict(scalars.get(name, ())) for name in ("val/verdict_index", "val/target_ap50"))
    indices, scores = logged
    earlier = [(indices[step], scores[step]) for step in indices if step < results["steps"]]
    return [*earlier, (results["verdict"]["target"]["index"], results["val"]["target"]["ap50"])]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="runs on one target")
    folder, points = parser.parse_args().folder, []
    for results in sorted(folder.rglob("results.json")):
        own = points_of(RunFolder(results.parent))
        print(results.parent.relative_to(folder), *(f"{x:.2f}→{ap:.0f}" for x, ap in own))
        points += own
    print(f"Spearman's ρ over {len(points)}: {spearmanr(*zip(*points, strict=True)).statistic:.2f}")


if __name__ == "__main__":
    main()

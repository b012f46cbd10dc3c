"""Your own scans: a source with COCO boxes or NIfTI masks, and a folder of target scans.

    python -m tomo_jax.main --config=configs/custom.py \\
        --config.data.source=/data/ct --config.data.target=/data/mr

trains `small` on a CPU and `paper` on an accelerator. From abdominal CT to MR, `small` gives about
86 AP50 on the target; see docs/results.md.
"""

from ml_collections import ConfigDict

from tomo_jax.config import new_config


def get_config() -> ConfigDict:
    config = new_config()
    config.data.task = "custom"
    config.data.flip = False
    return config

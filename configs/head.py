"""The fetal head of FUSH², seven structures, from centre 1 to centre 2.

    python -m tomo_jax.main --config=configs/head.py

trains `small` on the built-in phantom, whose two scanners differ little.

    python -m tomo_jax.main --config=configs/head.py --config.data.root=/data/FUSH2

trains `paper` on the real images, for which the paper reports 81.3 VOC 2007 AP50 on the target.
"""

from ml_collections import ConfigDict

from tomo_jax.config import new_config


def get_config() -> ConfigDict:
    config = new_config()
    config.data.task = "head"
    config.data.source = "c1"
    config.data.target = "c2"
    config.data.flip = True
    return config

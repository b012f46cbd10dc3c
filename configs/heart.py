"""The fetal four-chamber heart of FUSH², nine structures, from centre 1 to centre 2.

    python -m tomo_jax.main --config=configs/heart.py

trains `small` on the built-in phantom, where even `source_only` gives about 99 AP50 on the target.

    python -m tomo_jax.main --config=configs/heart.py --config.data.root=/data/FUSH2

trains `paper` on the real images, for which the paper reports 71.3 VOC 2007 AP50 on the target.
"""

from ml_collections import ConfigDict

from tomo_jax.config import new_config


def get_config() -> ConfigDict:
    config = new_config()
    config.data.task = "heart"
    config.data.source = "c1"
    config.data.target = "c2"
    config.data.flip = True
    return config

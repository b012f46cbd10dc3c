"""The fetal four-chamber heart of FCS, nine structures, from hospital 1 to hospital 2, by M³-UDA.

    python -m tomo_jax.main --config=configs/fcs.py --config.data.root=/data/FCS

trains `paper`, for which the paper reports 76.8 VOC 2007 AP50 on the target. The hospitals are h1,
h2 and h3; --config.data.view=three_vessel_tracheal gives the other view.
"""

from ml_collections import ConfigDict

from tomo_jax.config import new_config


def get_config() -> ConfigDict:
    config = new_config()
    config.method = "m3"
    config.data.task = "fcs"
    config.data.source = "h1"
    config.data.target = "h2"
    config.data.flip = True
    return config

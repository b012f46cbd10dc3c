"""The four chambers in CardiacUDA's echocardiograms, from site R to site G.

    python -m tomo_jax.main --config=configs/cardiac_uda.py --config.data.root=/data/CardiacUDA

trains `paper`, for which the paper reports 85.2 VOC 2007 AP50 on the target.
"""

from ml_collections import ConfigDict

from tomo_jax.config import new_config


def get_config() -> ConfigDict:
    config = new_config()
    config.data.task = "cardiac_uda"
    config.data.source = "site_r"
    config.data.target = "site_g"
    config.data.flip = True  # The paper flips every data set.
    config.data.any_angle = False
    return config

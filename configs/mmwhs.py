"""Four structures of the heart in MM-WHS, from CT to MR.

    python -m tomo_jax.main --config=configs/mmwhs.py --config.data.root=/data/PnpAda_release_data

trains `paper`, for which the paper reports 62.8 VOC 2007 AP50 on the target. The raw NIfTI files
work as a root too.
"""

from ml_collections import ConfigDict

from tomo_jax.config import new_config


def get_config() -> ConfigDict:
    config = new_config()
    config.data.task = "mmwhs"
    config.data.source = "ct"
    config.data.target = "mr"
    config.data.flip = True  # The paper flips every data set.
    config.data.any_angle = False
    return config

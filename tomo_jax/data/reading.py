"""How a data set's files become images and boxes."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from tomo_jax.config.keys import KEYS
from tomo_jax.config.presets import TASKS
from tomo_jax.errors import UserError

# These are about one folder, may name a patient, and so are stored with no model.
_OF_ONE_FOLDER = ("modality", "series", "label_format", "patient_pattern", "split")


@dataclasses.dataclass(frozen=True)
class Reading:
    """See the `data.*` keys. A model keeps these, so that prediction reads as training did."""

    view: str
    slice_axis: str
    orient: bool
    saturate: float
    max_frames: int | None
    mask_labels: str
    blank_masks: str | None
    stray_pixels: int
    crop_to_heart: bool
    pnp_release: bool
    window: str | None = None
    modality: str = ""
    series: str = ""
    label_format: str = ""
    patient_pattern: str = ""
    split: str = "auto"

    @classmethod
    def of(cls, task: str = "custom", values: Mapping[str, Any] | None = None) -> "Reading":
        """A task's usual reading, changed by the values of any dotted keys."""
        known = {name: key.default for name, key in KEYS.items()} | TASKS[task] | dict(values or {})
        return cls(**{field.name: known[f"data.{field.name}"] for field in dataclasses.fields(cls)})

    def changed(self, values: Mapping[str, Any]) -> "Reading":
        return dataclasses.replace(self, **{k.removeprefix("data."): v for k, v in values.items()})

    @property
    def stored(self) -> dict[str, Any]:
        """The fields that a model or a prepared copy keeps. An unset window is left out."""
        unstored = _OF_ONE_FOLDER + (() if self.window else ("window",))
        return {k: v for k, v in dataclasses.asdict(self).items() if k not in unstored}

    @property
    def keys(self) -> dict[str, Any]:
        return {f"data.{name}": value for name, value in self.stored.items()}

    def require_as_set(self, settings: Mapping[str, Any]) -> None:
        """Prepared data was read once and for all, so a key that the user sets must agree."""
        for key, value in self.keys.items():
            if settings.get(key, value) != value:
                raise UserError(
                    f"{key} is {settings[key]}, but data.root was prepared with {value!r}. Leave "
                    "the key out, or prepare the data again."
                )

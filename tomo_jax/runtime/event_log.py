"""Scalars for TensorBoard. The ready-made writers import PyTorch or TensorFlow if installed."""

import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter


class EventLog:
    def __init__(self, folder: Path, first_step: int) -> None:
        """Voids what an earlier start of the run logged from `first_step` on."""
        folder.mkdir(parents=True, exist_ok=True)
        self._records = RecordWriter((folder / f"events.out.tfevents.{time.time_ns()}").open("wb"))
        self._append(file_version="brain.Event:2")
        self._append(step=first_step, session_log={"status": "START"})

    def write(self, step: int, scalars: Mapping[str, float]) -> None:
        values = [{"tag": name, "simple_value": value} for name, value in scalars.items()]
        self._append(step=step, summary={"value": values})

    def close(self) -> None:
        self._records.close()

    def _append(self, **fields: Any) -> None:
        self._records.write(Event(wall_time=time.time(), **fields).SerializeToString())
        self._records.flush()

"""Scalars for TensorBoard. The ready-made writers import PyTorch or TensorFlow if installed."""

import collections
import math
import time
from collections.abc import Iterator, Mapping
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


def read_scalars(folder: Path) -> dict[str, list[tuple[int, float]]]:
    """Each scalar's steps and values, less those that a later start of the run voided."""
    rows: dict[int, dict[str, float]] = {}
    for file in sorted(folder.glob("events.out.tfevents.*")):
        for event in map(Event.FromString, _records(file.read_bytes())):
            if event.HasField("session_log"):
                rows = {step: row for step, row in rows.items() if step < event.step}
            for value in event.summary.value:
                rows.setdefault(event.step, {})[value.tag] = value.simple_value
    series = collections.defaultdict(list)
    for step, row in sorted(rows.items()):
        for name, number in row.items():
            if math.isfinite(number):
                series[name].append((step, number))
    return dict(series)


def _records(stored: bytes) -> Iterator[bytes]:
    """A length, its checksum, the record, and its checksum. A killed job may leave half of one."""
    start = 0
    while (end := start + 16 + int.from_bytes(stored[start : start + 8], "little")) <= len(stored):
        yield stored[start + 12 : end - 4]
        start = end

"""Reads TFRecord files that hold one `tf.Example`."""

import struct
from pathlib import Path

from google.protobuf.message import DecodeError
from tensorflow_datasets.proto import tf_example_pb2

from tomo_jax.errors import UserError

_HEADER = struct.Struct("<QI")  # The length, and its checksum.
_CHECKSUM_BYTES = 4


def read_bytes_feature(path: Path, key: str) -> bytes:
    try:
        stored = path.read_bytes()
        length, _ = _HEADER.unpack_from(stored)
        if len(stored) != _HEADER.size + length + _CHECKSUM_BYTES:
            raise ValueError("it is cut short, is compressed, or holds several records")
        example = tf_example_pb2.Example.FromString(stored[_HEADER.size : -_CHECKSUM_BYTES])
    except (OSError, ValueError, struct.error, DecodeError) as error:
        raise UserError(f"Cannot read {path} as one tf.Example: {error}") from error
    if not (values := example.features.feature[key].bytes_list.value):
        raise UserError(f"{path} has no bytes under {key!r}.")
    return values[0]

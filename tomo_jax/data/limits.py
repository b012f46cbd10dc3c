"""The largest input that is read. Each limit is checked on a header or a file's size."""

MAX_PIXELS = 64_000_000
MAX_FRAMES = 100_000
MAX_VOXELS = 2_000_000_000
MAX_LABEL_BYTES = 1_000_000_000


def require_at_most(count: float, limit: int, unit: str) -> None:
    """Raises the `ValueError` that a reader reports with its file's name."""
    if count > limit:
        raise ValueError(f"it has more than {limit:,} {unit}")


def require_small_frames(height: float, width: float, frames: float = 1) -> None:
    require_at_most(height * width, MAX_PIXELS, "pixels")
    require_at_most(frames, MAX_FRAMES, "frames")

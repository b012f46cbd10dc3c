import numpy as np
import pytest
from PIL import Image

from tomo_jax.data import limits
from tomo_jax.data.pixels.finding import OVERLAY_MARKER, find_images
from tomo_jax.data.pixels.images import ImageFile
from tomo_jax.data.reading import Reading
from tomo_jax.errors import UserError

RAMP = np.tile(np.arange(256, dtype=np.uint8), (8, 1))


@pytest.mark.parametrize("mode", ["L", "LA", "P", "RGB", "RGBA"])
def test_every_png_mode_gives_the_same_grey(mode, tmp_path):
    Image.fromarray(RAMP).convert(mode).save(tmp_path / "a.png")
    assert (ImageFile(tmp_path / "a.png").read() == RAMP[..., None]).all()


def test_twelve_bits_in_sixteen_keep_their_contrast(tmp_path):
    Image.fromarray(RAMP.astype(np.uint16) * 16).save(tmp_path / "a.png")
    np.testing.assert_array_equal(ImageFile(tmp_path / "a.png").read()[..., 0], RAMP)


def test_colour_is_rgb_and_the_exif_orientation_applies(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (30, 20), "red").save(tmp_path / "a.jpg", exif=exif)
    image = ImageFile(tmp_path / "a.jpg").read()
    assert image.shape == (30, 20, 3) and image[..., 0].min() > 250 and image[..., 2].max() < 5


@pytest.mark.parametrize("suffix", ["png", "jpg"])
@pytest.mark.parametrize("share", [0, 0.02, 0.7])
def test_a_truncated_file_is_named(suffix, share, tmp_path):
    path = tmp_path / f"cut.{suffix}"
    Image.fromarray(np.random.default_rng(0).integers(255, size=(64, 64), dtype=np.uint8)).save(
        path
    )
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(UserError, match=path.name):
        ImageFile(path).read()


def test_an_image_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_PIXELS", 1000)
    Image.fromarray(RAMP).save(tmp_path / "a.png")
    with pytest.raises(UserError, match="more than 1,000 pixels"):
        ImageFile(tmp_path / "a.png").read()


def test_a_folder_is_searched_once_for_images_alone(tmp_path):
    wanted = ["a/x.JPG", "b/x.jpeg", "胎儿 1.png"]
    for name in [
        *wanted,
        ".DS_Store",
        "a/._x.JPG",
        "__MACOSX/x.png",
        "notes.txt",
        "out/x.png",
        f"out/{OVERLAY_MARKER}",
    ]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "a" / "loop").symlink_to(tmp_path)
    records = find_images(tmp_path, Reading.of())
    assert [record.name for record in records] == wanted
    assert all(record.labels is None for record in records)

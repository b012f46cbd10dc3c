"""Pixels beyond PNG, JPEG and NIfTI."""

import contextlib
import io
import logging

import cv2
import imagecodecs
import numpy as np
import pydicom
import pytest
from PIL import Image
from pydicom import uid
from pydicom.encaps import encapsulate

from hospital import save_dicom, save_image, save_series, save_video, save_volume
from layouts import save_nifti
from tomo_jax.data import limits
from tomo_jax.data.datasets.catalogue import load_data_set
from tomo_jax.data.loading import survey
from tomo_jax.data.pixels.finding import find_images, find_scans
from tomo_jax.data.pixels.images import ImageFile, decode_image, encode
from tomo_jax.data.reading import Reading
from tomo_jax.errors import Faults, SeveralFaults, UserError

RAMP = np.tile(np.arange(256, dtype=np.uint8), (8, 1))
COLOURS = np.stack([RAMP, RAMP[:, ::-1], RAMP // 2], -1)
VOLUME = np.random.default_rng(0).integers(4096, size=(5, 12, 16), dtype=np.uint16)
LEVELS = np.arange(10, 250, 6, dtype=np.uint8)
LOOP = np.tile(LEVELS[:, None, None], (1, 32, 48))


def records_of(path, **keys):
    return find_images(path, Reading.of().changed(keys))


def images_of(path, **keys):
    return np.stack([record.pixels.read() for record in records_of(path, **keys)])


@pytest.mark.parametrize("name", ["a.BMP", "a.tif", "胎儿 1.TIFF", "a.dcm", "IM0001"])
def test_each_format_gives_the_same_grey(name, tmp_path):
    save_image(tmp_path / name, RAMP)
    np.testing.assert_array_equal(images_of(tmp_path)[0, ..., 0], RAMP)


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
@pytest.mark.parametrize("picture", [RAMP, COLOURS])
def test_twelve_bits_keep_their_contrast_also_in_a_prepared_copy(name, picture, tmp_path):
    cv2.imwrite(str(tmp_path / name), np.atleast_3d(picture)[..., ::-1].astype(np.uint16) * 16)
    file = ImageFile(tmp_path / name)
    np.testing.assert_array_equal(file.read(), np.atleast_3d(picture))
    np.testing.assert_array_equal(Image.open(io.BytesIO(encode(file))), picture)
    np.testing.assert_array_equal(decode_image(encode(file), ""), np.atleast_3d(picture))


def test_tiff_in_which_zero_is_white(tmp_path):
    Image.fromarray(RAMP.astype(np.uint16) * 16).save(tmp_path / "a.tif", tiffinfo={262: 0})
    np.testing.assert_array_equal(images_of(tmp_path)[0, ..., 0], 255 - RAMP)


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif"])
def test_the_size_in_the_header_is_that_of_the_turned_image(suffix, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(RAMP).save(path := tmp_path / f"a.{suffix}", exif=exif)
    assert ImageFile(path).size() == (256, 8)
    np.testing.assert_allclose(ImageFile(path).read()[..., 0], RAMP.T, atol=2)


def test_the_pages_of_a_tiff_are_frames(tmp_path):
    first, *others = map(Image.fromarray, LOOP[:3])
    first.save(tmp_path / "a.tif", save_all=True, append_images=others)
    assert [record.frame for record in records_of(tmp_path)] == [0, 1, 2]
    np.testing.assert_array_equal(images_of(tmp_path)[..., 0], LOOP[:3])


DEEP = RAMP.astype(np.uint16) * 16
PALETTE = {
    f"{colour}PaletteColorLookupTable{part}": value
    for colour, table in zip(("Red", "Green", "Blue"), COLOURS[0].T, strict=True)
    for part, value in (
        ("Descriptor", [256, 0, 16]),
        ("Data", (table.astype("<u2") * 257).tobytes()),
    )
}
DICOM_CASES = {
    "12 bits in 16": (DEEP, {"bits": 12}, RAMP),
    "MONOCHROME1": (DEEP, {"photometric": "MONOCHROME1"}, 255 - RAMP),
    "8-bit MONOCHROME1": (RAMP, {"photometric": "MONOCHROME1"}, 255 - RAMP),
    "negative slope": (DEEP, {"RescaleSlope": -1, "RescaleIntercept": 0}, 255 - RAMP),
    "window after rescale": (
        DEEP,
        {
            "RescaleSlope": 0.5,
            "RescaleIntercept": -1000,
            "WindowCenter": [0, 9],
            "WindowWidth": [1024, 9],
        },
        (2 * (RAMP.astype(int) - 61)).clip(0, 255),
    ),
    "RLE": (RAMP, {"compress": uid.RLELossless}, RAMP),
    "RGB": (COLOURS, {"photometric": "RGB"}, COLOURS),
    "YBR": (
        pydicom.pixels.convert_color_space(COLOURS, "RGB", "YBR_FULL"),
        {"photometric": "YBR_FULL"},
        COLOURS,
    ),
    "palette": (RAMP, {"photometric": "PALETTE COLOR", **PALETTE}, COLOURS),
    "tall pixels": (RAMP, {"PixelAspectRatio": [2, 1]}, np.repeat(RAMP, 2, axis=0)),
}


@pytest.mark.parametrize("case", DICOM_CASES)
def test_dicom_is_shown_as_a_viewer_shows_it(case, tmp_path):
    stored, tags, shown = DICOM_CASES[case]
    (image,) = images_of(save_dicom(tmp_path / "1.2.840.77", stored, **tags))
    np.testing.assert_allclose(image, np.atleast_3d(shown), atol=2)


CODECS = {
    uid.JPEGLosslessSV1: lambda x: imagecodecs.jpeg8_encode(x, lossless=True, bitspersample=12),
    uid.JPEGExtended12Bit: lambda x: imagecodecs.jpeg8_encode(x, 99, bitspersample=12),
    uid.JPEGLSLossless: imagecodecs.jpegls_encode,
    uid.JPEG2000Lossless: lambda x: imagecodecs.jpeg2k_encode(x, codecformat="j2k"),
}


def save_compressed(path, picture, syntax, stream, **options):
    data = pydicom.dcmread(save_dicom(path, picture, **options))
    data.PixelData, data.file_meta.TransferSyntaxUID = encapsulate([bytes(stream)]), syntax
    data["PixelData"].VR = "OB"
    data.save_as(path)
    return path


def test_lossless_jpeg_in_colour(tmp_path):
    stream = imagecodecs.jpeg8_encode(COLOURS, lossless=True)
    path = save_compressed(tmp_path / "a", COLOURS, uid.JPEGLosslessSV1, stream, photometric="RGB")
    np.testing.assert_array_equal(images_of(path)[0], COLOURS)


@pytest.mark.parametrize("syntax", CODECS)
def test_compressed_dicom_is_read_and_a_damaged_one_never_ends_the_program(syntax, tmp_path):
    picture = np.tile(DEEP, (8, 1))
    path = save_compressed(tmp_path / "a.dcm", picture, syntax, CODECS[syntax](picture), bits=12)
    np.testing.assert_allclose(images_of(path)[0, ..., 0], picture // 16, atol=2)
    whole = path.read_bytes()
    path.write_bytes(whole[:-100])
    with pytest.raises(UserError, match=r"a\.dcm"):
        images_of(path)
    start, rng = whole.rindex(b"\xe0\x7f\x10\x00") + 28, np.random.default_rng(0)
    for _ in range(30):
        damaged = np.frombuffer(whole, np.uint8).copy()
        damaged[start + rng.integers(90, size=4)] = rng.integers(256, size=4)
        path.write_bytes(damaged.tobytes())
        with contextlib.suppress(UserError):
            images_of(path)


@pytest.mark.parametrize(
    "steps",
    [
        [(0.7, 0, 0), (0, 0.7, 0), (0, 0, 5)],
        [(0, 1.5, 0), (0, 0, 0.75), (3, 0, 0)],
        [(-0.8, 0.6, 0), (0, 0, -1), (-2.4, -3.2, 0)],
    ],
)
@pytest.mark.parametrize("axis", ["2", "1"])
def test_a_series_nifti_nrrd_and_metaimage_give_the_same_input(steps, axis, tmp_path):
    tags = {"RescaleSlope": 1, "RescaleIntercept": -1024, "WindowCenter": 40, "WindowWidth": 400}
    save_series(tmp_path / "dicom", VOLUME, steps, **tags)
    expected = images_of(tmp_path / "dicom", slice_axis=axis)
    assert np.ptp(expected) > 200
    for name in ("a.nii.gz", "a.nrrd", "a.mha", "a.mhd"):
        path = save_volume(tmp_path / name, VOLUME.astype(np.int16) - 1024, steps)
        np.testing.assert_array_equal(images_of(path, slice_axis=axis), expected)


def test_a_targets_window_is_used_unless_the_source_is_volumes(tmp_path):
    save_series(tmp_path / "series", VOLUME, WindowCenter=100, WindowWidth=50)
    save_image(tmp_path / "stills/a.png", RAMP)
    save_volume(tmp_path / "volumes/a.nrrd", VOLUME)
    for source, window in (("stills", "header"), ("volumes", "stretch"), ("series", "stretch")):
        paths = [str(tmp_path / source), str(tmp_path / "series")]
        data = load_data_set("custom", None, paths, Reading.of())
        image = data.domains["target"].find_unlabelled()[0].pixels.read()
        assert data.reading.window == window and (np.median(image) == 255) == (window == "header")


def test_an_enhanced_file_is_a_volume(tmp_path):
    def group(**sequences):
        made = pydicom.Dataset()
        for keyword, tags in sequences.items():
            setattr(made, keyword, [pydicom.Dataset()])
            made[keyword][0].update(tags)
        return made

    shared = group(
        PlaneOrientationSequence={"ImageOrientationPatient": [0, 1, 0, 0, 0, 1]},
        PixelMeasuresSequence={"PixelSpacing": [1, 2]},
    )
    frames = [
        group(
            PlanePositionSequence={"ImagePositionPatient": [3 * z, 0, 0]},
            PixelValueTransformationSequence={"RescaleSlope": z + 1, "RescaleIntercept": 0},
        )
        for z in range(len(VOLUME))
    ]
    groups = {
        "SharedFunctionalGroupsSequence": [shared],
        "PerFrameFunctionalGroupsSequence": frames,
    }
    rescaled = VOLUME * np.arange(1, 6, dtype=np.float32)[:, None, None]
    same = save_volume(tmp_path / "a.nrrd", rescaled, [(0, 2, 0), (0, 0, 1), (3, 0, 0)])
    enhanced = save_dicom(tmp_path / "a.dcm", VOLUME, **groups)
    np.testing.assert_array_equal(images_of(enhanced), images_of(same))


def test_a_real_dicom_folder(tmp_path, caplog):
    caplog.set_level(logging.INFO)
    save_series(
        tmp_path / "ct", VOLUME, SeriesDescription="Abdomen 5mm", SeriesNumber=2, PatientID="7"
    )
    save_dicom(tmp_path / "us/loop", LOOP, SeriesNumber=5, PatientID="ANON", StudyInstanceUID="1.9")
    save_dicom(tmp_path / "labels_of_a_tool", RAMP, Modality="SEG")
    for name, kind in (
        ("DICOMDIR", uid.MediaStorageDirectoryStorage),
        ("SR1", uid.BasicTextSRStorage),
    ):
        report = pydicom.dcmread(save_dicom(tmp_path / name, RAMP, SOPClassUID=kind))
        del report.Rows, report.PixelData
        report.save_as(tmp_path / name)
    (tmp_path / "viewer.exe").write_bytes(bytes(200))

    records = records_of(tmp_path)
    assert "3 DICOM files that are not images" in caplog.text
    assert [r.patient for r in records] == ["7"] * 5 + ["1.9"] * 32
    assert sorted(r.name for r in records[:5]) == [f"ct/IM{i}" for i in range(5)]
    assert records[0].frame is None and records[-1].frame >= 38
    for keys, count in (
        ({"modality": "us"}, 32),
        ({"series": "abdomen"}, 5),
        ({"series": "5"}, 32),
    ):
        assert len(records_of(tmp_path, **keys)) == count
    with pytest.raises(UserError, match=r"data\.modality"):
        records_of(tmp_path, modality="MR")


def test_one_damaged_slice_spares_the_others(tmp_path):
    files = save_series(tmp_path, VOLUME)
    files[2].write_bytes(files[2].read_bytes()[:-50])
    with pytest.raises(SeveralFaults) as raised:
        survey(records := records_of(tmp_path), workers=2)
    assert len(raised.value.each) == 1 and str(files[2]) in raised.value.each[0]
    assert np.ptp(records[3].pixels.read()) > 200


@pytest.mark.parametrize("name", ["a.mp4", "心脏 %d.AVI", "a.dcm"])
def test_a_long_loop_is_thinned_for_training_and_whole_in_prediction(name, tmp_path):
    (save_dicom if name == "a.dcm" else save_video)(tmp_path / name, LOOP)
    (scan,) = find_scans(tmp_path, Reading.of(), Faults())
    for records, count in (
        ([*scan.stream()], 40),
        (records_of(tmp_path), 32),
        (records_of(tmp_path, max_frames=3), 3),
    ):
        assert len(records) == count and len({record.group for record in records}) == 1
        for record in records:
            assert abs(record.pixels.read().mean() - LEVELS[record.frame]) < 4


def test_a_series_of_volumes_is_cut_time_by_time(tmp_path):
    series = np.random.default_rng(0).integers(256, size=(2, 3, 6, 7), dtype=np.uint8)
    images = images_of(save_nifti(tmp_path / "a.nii", series.T), orient=False)
    np.testing.assert_array_equal(images[..., 0], series.reshape(6, 6, 7))


def _every_format(folder):
    noise = np.random.default_rng(0).integers(256, size=(20, 32, 48), dtype=np.uint8)
    files = [save_image(folder / name, noise[0]) for name in ("a.bmp", "a.tif", "a.dcm")]
    files += [save_volume(folder / name, noise) for name in ("a.nrrd", "a.mha")]
    return files + [save_video(folder / name, noise) for name in ("a.mp4", "a.avi")]


@pytest.mark.parametrize("share", [0, 0.1, 0.7])
def test_a_truncated_file_is_named(share, tmp_path):
    for path in _every_format(tmp_path):
        path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
        with pytest.raises(UserError, match=f"^Cannot read {path} as [^\n]*$"):
            survey(records_of(path), workers=0)


@pytest.mark.parametrize(("limit", "refused"), [("MAX_PIXELS", 7), ("MAX_FRAMES", 4)])
def test_limits_are_checked_before_decoding(limit, refused, tmp_path, monkeypatch):
    files, faults = _every_format(tmp_path), Faults()
    monkeypatch.setattr(limits, limit, 19)
    find_scans(tmp_path, Reading.of(), faults)
    faults.attempt(ImageFile(files[0]).size)
    assert sum("more than 19" in message for message in faults.messages) == refused


def test_thinning_keeps_every_slice_of_a_cine_volume_and_caps_a_cine_series(tmp_path):
    cine = np.random.default_rng(0).integers(256, size=(8, 8, 10, 32), dtype=np.uint8)
    assert len({r.frame % 10 for r in records_of(save_nifti(tmp_path / "a.nii", cine))}) == 10
    save_series(tmp_path / "series", LOOP, [(1, 0, 0), (0, 1, 0), (0, 0, 0)])
    assert len(records_of(tmp_path / "series")) == 32

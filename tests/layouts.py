"""Miniatures of the papers' data sets, laid out as they are distributed.

Every image shows two structures, off centre: class A is its brightest part and B its darkest.
"""

import json

import nibabel
import numpy as np
from PIL import Image
from tensorboard.summary.writer.record_writer import RecordWriter

from scans import HEIGHT, WIDTH, draw_scan, write_domain
from tomo_jax.data.loading import decode

FCS_VIEWS = {"four_chamber_heart": "四腔心切面", "three_vessel_tracheal": "三血管气管切面"}


def draw_masked(rng, background, values):
    image, boxes = draw_scan(rng, background)
    mask = np.zeros(image.shape, np.int16)
    for (x, y, width, height), value in zip(boxes.values(), values, strict=True):
        mask[y : y + height, x : x + width] = value
    return image, mask


def draw_stack(rng, background, values, count):
    """Images and masks, both [count, HEIGHT, WIDTH]."""
    return map(
        np.stack, zip(*(draw_masked(rng, background, values) for _ in range(count)), strict=True)
    )


def save_nifti(path, array, affine=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    nibabel.save(nibabel.Nifti1Image(array, np.eye(4) if affine is None else affine), path)
    return path


def edit_nifti(path, change):
    image = nibabel.load(path)
    array = np.asarray(image.dataobj).copy()
    change(array)
    save_nifti(path, array, image.affine)


def assert_boxes_fit(records, bright, dark):
    """Each box holds its structure's pixels, all of them and no others."""
    assert records
    for record in records:
        image, labels = decode(record)
        assert sorted(labels.names) == sorted((bright, dark))
        for box, name in zip(labels.boxes, labels.names, strict=True):
            where = np.argwhere(image[..., 0] == (image.max() if name == bright else image.min()))
            np.testing.assert_allclose(
                box, [*where.min(0)[::-1], *where.max(0)[::-1] + 1], atol=1e-3
            )


def write_fush2(root, anatomy="Heart", names=("LA", "RIB")):
    for centre, background in (("c1", 90), ("c2", 140)):
        folder = write_domain(root / anatomy / centre, background, {"organ": 1, "cyst": 9})
        for file in folder.glob("*.json"):
            file.write_text(file.read_text().replace("organ", names[0]).replace("cyst", names[1]))
    return root


def write_fcs(root):
    for hospital, background in (("Hospital_1", 90), ("Hospital2", 140), ("Hospital_3", 110)):
        rng = np.random.default_rng(background)
        (root / hospital / "annotations").mkdir(parents=True)
        for view, body_part in FCS_VIEWS.items():
            (root / hospital / view).mkdir()
            records = {}
            for index in range(10):
                image, boxes = draw_scan(rng, background)
                Image.fromarray(image).save(root / hospital / view / f"{index}.png")
                marks = [
                    # Corners come in any order.
                    {"name": name, "vertex": [[x + width, y], [x, y + height]], "type": 2}
                    for name, (x, y, width, height) in zip(
                        ("脊柱", "降主动脉"), boxes.values(), strict=True
                    )
                ]
                records[f"{index}.png"] = {"bodyPart": body_part, "annotations": marks, "x": 1}
            document = json.dumps({"annotations": records, "version": 1}, ensure_ascii=False)
            (root / hospital / f"annotations/{view}_annotations.json").write_text(document, "utf-8")
    return root


def write_cardiac_uda(root):
    """Videos of six frames, of which frames 1 and 4 are labelled."""
    counts = {"G_100": 4, "G_20": 2, "R_126": 4, "R_52": 2, "R_73": 2}
    for seed, (folder, count) in enumerate([*counts.items(), ("label_all_frame", 1)]):
        rng = np.random.default_rng(seed)
        place = root / "cardiacUDC_dataset" / (f"Site_{folder}" if folder in counts else folder)
        for index in range(count):
            frames, masks = draw_stack(rng, 90 if "R" in folder else 140, (1, 4), 6)
            masks[[0, 2, 3, 5]] = 0
            # The spacing and the orientation mean nothing.
            suffix, affine = ".nii" if index == 1 else ".nii.gz", np.diag([1.0, 3.0, 7.0, 1.0])
            save_nifti(place / f"patient-{index}-4_image{suffix}", frames.T.astype("f4"), affine)
            if folder != "R_73":
                save_nifti(place / f"patient-{index}-4_label{suffix}", masks.T.astype("u1"), affine)
    return root


def save_coronal(path, slices, order, signs):
    """Stores upright coronal slices with the array's axes in any order and direction."""
    steps = np.array([[0, 1, 0], [0, 0, -1], [-1, 0, 0]])  # Forwards, down, to the patient's left.
    affine = np.eye(4)
    affine[:3, :3] = (steps * np.array(signs)[:, None])[list(order)].T
    return save_nifti(path, slices[:: signs[0], :: signs[1], :: signs[2]].transpose(order), affine)


def write_mmwhs(root):
    poses = ((2, 0, 1), (1, 1, 1)), ((0, 1, 2), (1, -1, 1)), ((1, 2, 0), (-1, 1, -1))
    for modality, background, ids in (("ct", 90, (1, 2, 3, 4)), ("mr", 140, (1, 2, 4, 7))):
        rng = np.random.default_rng(background)
        for index, id_ in enumerate(ids):
            images, masks = draw_stack(rng, background, (205, 420 + index % 2), 5)
            masks[:, -3:, :9] = 850
            stem = root / f"{modality}_train" / f"{modality}_train_10{id_:02}"
            for kind, array in (("image", images.astype("i2") * 8 - 1000), ("label", masks)):
                save_coronal(stem.with_name(f"{stem.name}_{kind}.nii.gz"), array, *poses[index % 3])
    return root


def _field(number, payload):
    """A length-delimited protobuf field."""
    length, prefix = len(payload), [number << 3 | 2]
    while length > 127:
        prefix.append(length & 127 | 128)
        length >>= 7
    return bytes([*prefix, length]) + payload


def save_tfrecord(path, features):
    entries = (
        _field(1, _field(1, key.encode()) + _field(2, _field(1, _field(1, value))))
        for key, value in features.items()
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        RecordWriter(file).write(_field(1, b"".join(entries)))


def draw_released_slice(rng, background):
    image, mask = draw_masked(rng, background, (1, 2))
    mask[-3:, :9] = 5
    margins = (0, 256 - HEIGHT), (0, 256 - WIDTH)
    return (np.pad(image, margins, constant_values=background) / 60 - 1.5), np.pad(mask, margins)


def save_released_slice(path, image, mask):
    data, label = (np.stack([x.T, x, x[::-1]], -1).astype("<f4").tobytes() for x in (image, mask))
    save_tfrecord(path, {"unknown": b"?", "data_vol": data, "label_vol": label})


def write_pnp_release(root):
    release = root / "PnpAda_release_data"
    for modality, background, id_ in (("ct", 90, 1003), ("mr", 140, 1007)):
        rng = np.random.default_rng(background)
        for split, count in (("train", 4), ("val", 2)):
            for index in range(count):
                path = release / f"train&val/{modality}_{split}_tfs/{split}_{index}.tfrecords"
                save_released_slice(path, *draw_released_slice(rng, background))
        slices = zip(*(draw_released_slice(rng, background) for _ in range(3)), strict=True)
        for kind, arrays in zip(("image", "gth"), slices, strict=True):
            path = release / f"test_{modality}_image&labels/{kind}_{modality}_{id_}.nii.gz"
            save_nifti(path, np.stack(arrays, -1)[::-1, ::-1].astype("f4"))
    return root


def write_volumes(folder, background, splits=None):
    """A user's own axial volumes, with the mask values 200 and 500."""
    rng, number = np.random.default_rng(background), 0
    for split, count in (splits or {"train": 3, "val": 1, "test": 2}).items():
        for number in range(number + 1, number + 1 + count):  # noqa: B020
            images, masks = draw_stack(rng, background, (200, 500), 3)
            for kind, array in (("image", images), ("label", masks)):
                path = folder / split / f"Planted_Name{number}_{kind}.nii.gz"
                save_nifti(path, array.T, np.diag([-1.0, -1.0, 5.0, 1.0]))
    return folder


# For each layout: its config, its writer, the target's label files, and the classes A and B.
LAYOUTS = {
    "heart": ("heart", write_fush2, "**/c2/*.json", ("LA", "R")),
    "head": ("head", lambda root: write_fush2(root, "Head", "TS"), "**/c2/*.json", ("T", "S")),
    "fcs": ("fcs", write_fcs, "Hospital2/annotations/*", ("SP", "DAO")),
    "cardiac_uda": ("cardiac_uda", write_cardiac_uda, "**/Site_G*/*label*", ("LV", "RV")),
    "mmwhs": ("mmwhs", write_mmwhs, "mr_train/*label*", ("LV-MYO", "LA-blood")),
    "pnp_release": ("mmwhs", write_pnp_release, "**/gth_mr*", ("LV-MYO", "LA-blood")),
}

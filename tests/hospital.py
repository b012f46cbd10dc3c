"""Writes scans and labels in the formats that hospitals and annotation tools use."""

import csv
import json

import cv2
import numpy as np
import pydicom
import SimpleITK
from PIL import Image
from pydicom import uid

from layouts import save_nifti

CLASSES = ("organ", "cyst")


def save_dicom(path, pixels, photometric="MONOCHROME2", bits=None, compress=None, **tags):
    data = pydicom.Dataset()
    data.SOPClassUID, data.Modality = uid.SecondaryCaptureImageStorage, "US"
    data.set_pixel_data(pixels, photometric, bits or 8 * pixels.itemsize)
    for keyword, value in tags.items():
        setattr(data, keyword, value)
    if compress:
        data.compress(compress)
    path.parent.mkdir(parents=True, exist_ok=True)
    data.save_as(path, enforce_file_format=True)
    return path


def save_series(folder, slices, steps=((1, 0, 0), (0, 1, 0), (0, 0, 5)), **tags):
    """[z, y, x] values, with a voxel's steps in LPS. Neither names nor numbers give the order."""
    steps, series = np.array(steps, float), uid.generate_uid()
    lengths = np.linalg.norm(steps, axis=1)
    pose = {
        "Modality": "CT",
        "SeriesInstanceUID": series,
        "ImageOrientationPatient": (steps[:2] / lengths[:2, None]).ravel().round(6).tolist(),
        "PixelSpacing": lengths[1::-1].round(6).tolist(),
    }
    numbers = np.random.default_rng(0).permutation(len(slices))
    return [
        save_dicom(
            folder / f"IM{number}",
            np.ascontiguousarray(pixels),
            ImagePositionPatient=(z * steps[2]).round(6).tolist(),
            InstanceNumber=int(number),
            **pose | tags,
        )
        for z, (number, pixels) in enumerate(zip(numbers, slices, strict=True))
    ]


def save_volume(path, slices, steps=((1, 0, 0), (0, 1, 0), (0, 0, 5))):
    """As `save_series`, in the format of the path's suffix."""
    steps = np.array(steps, float)
    if ".nii" in path.name:
        affine = np.eye(4)
        affine[:3, :3] = (steps * [[-1, -1, 1]]).T
        return save_nifti(path, slices.T, affine)
    image, lengths = SimpleITK.GetImageFromArray(slices), np.linalg.norm(steps, axis=1)
    image.SetSpacing(lengths.tolist())
    image.SetDirection((steps / lengths[:, None]).T.ravel().tolist())
    path.parent.mkdir(parents=True, exist_ok=True)
    SimpleITK.WriteImage(image, str(path))
    return path


def save_video(path, frames):
    """From [frames, height, width] grey levels."""
    path.parent.mkdir(parents=True, exist_ok=True)
    plain = path.with_name(f"plain{path.suffix.lower()}")
    codec = cv2.VideoWriter.fourcc(*("mp4v" if plain.suffix == ".mp4" else "MJPG"))
    writer = cv2.VideoWriter(str(plain), codec, 25, frames.shape[:0:-1])
    for frame in frames:
        writer.write(cv2.cvtColor(frame, cv2.COLOR_GRAY2BGR))
    writer.release()
    return plain.rename(path)


def save_image(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix.lower() in ("", ".dcm"):
        return save_dicom(path, pixels)
    Image.fromarray(pixels).save(path)
    return path


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, "utf-8")
    return path


# Each writer takes a root and {image's path below it: ((height, width), {class: xywh})}.


def _label_path(root, name, folder, suffix):
    return (root / name.replace("images/", f"{folder}/", 1)).with_suffix(suffix)


def write_coco(root, images, file="labels.json", spell=str):
    document = {"images": [], "annotations": []}
    for id_, (name, ((height, width), boxes)) in enumerate(images.items()):
        size = {"height": height, "width": width}
        document["images"].append({"id": id_, "file_name": spell(name), **size})
        document["annotations"] += [
            {"image_id": id_, "category_id": CLASSES.index(n) + 1, "bbox": box}
            for n, box in boxes.items()
        ]
    document["categories"] = [{"id": i, "name": name} for i, name in enumerate(CLASSES, 1)]
    return write(root / file, json.dumps(document))


def write_yolo(root, images, as_polygons=False):
    write(root / "data.yaml", f"train: C:\\elsewhere\\images\nnames: [{', '.join(CLASSES)}]\n")
    for name, ((height, width), boxes) in images.items():
        rows = []
        for n, (x, y, w, h) in boxes.items():
            diamond = [x, y + h / 2, x + w / 2, y, x + w, y + h / 2, x + w / 2, y + h]
            values = diamond if as_polygons else [x + w / 2, y + h / 2, w, h]
            shares = np.reshape(values, (-1, 2)) / [[width, height]]
            rows.append(f"{CLASSES.index(n)} " + " ".join(f"{v:.6f}" for v in shares.ravel()))
        write(_label_path(root, name, "labels", ".txt"), "\n".join(rows))


def write_voc(root, images):
    for name, ((height, width), boxes) in images.items():
        objects = "".join(
            f"<object><name>{n}</name><bndbox><xmin>{x}</xmin><ymin>{y}</ymin><xmax>{x + w}</xmax>"
            f"<ymax>{y + h}</ymax></bndbox></object>"
            for n, (x, y, w, h) in boxes.items()
        )
        size = f"<size><width>{width}</width><height>{height}</height></size>"
        text = f"<annotation><filename>renamed.jpg</filename>{size}{objects}</annotation>"
        write(_label_path(root, name, "Annotations", ".xml"), text)


def write_labelme(root, images):
    for name, ((height, width), boxes) in images.items():
        shapes = [
            {"label": n, "points": [[x + w, y], [x, y + h]], "shape_type": "rectangle"}
            for n, (x, y, w, h) in boxes.items()
        ]
        size = {"imageHeight": height, "imageWidth": width}
        document = {"shapes": shapes, "imagePath": "..\\" + name.replace("/", "\\"), **size}
        write((root / name).with_suffix(".json"), json.dumps(document))


def write_csv(root, images):
    with (root / "boxes.csv").open("w", newline="", encoding="utf-8") as file:
        table = csv.writer(file)
        table.writerow(["filename", "class", "xmin", "ymin", "xmax", "ymax"])
        for name, (_, boxes) in images.items():
            rows = [[name, n, x, y, x + w, y + h] for n, (x, y, w, h) in boxes.items()]
            table.writerows(rows or [[name]])
    return root / "boxes.csv"


def write_masks(root, images):
    for name, (size, boxes) in images.items():
        mask = np.zeros(size, np.uint8)
        for n, (x, y, w, h) in boxes.items():
            mask[y : y + h, x : x + w] = CLASSES.index(n) + 1
        save_image(_label_path(root, name, "masks", ".png"), mask)


WRITERS = {
    "coco": write_coco,
    "yolo": write_yolo,
    "yolo polygons": lambda root, images: write_yolo(root, images, as_polygons=True),
    "voc": write_voc,
    "labelme": write_labelme,
    "csv": write_csv,
    "masks": write_masks,
}

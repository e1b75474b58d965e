"""Writes generated samples as VOC and COCO store them."""

import json

from guess_solo.detection.shapes import draw_samples

CATEGORIES = {"disc": 90, "square": 0, "triangle": 7}


def voc_xml(objects="", size=(64, 64)):
    width, height = size
    stated = f"<size><width>{width}</width><height>{height}</height></size>"
    return f"<annotation>{stated}{objects}</annotation>"


def voc_object(name, corners, more=""):
    tags = ("xmin", "ymin", "xmax", "ymax")
    box = "".join(f"<{tag}>{value}</{tag}>" for tag, value in zip(tags, corners, strict=True))
    return f"<object>{more}<name>{name}</name><bndbox>{box}</bndbox></object>"


def write_voc(root, **lists):
    """Each keyword names a list and its samples."""
    for folder in ("Annotations", "JPEGImages", "ImageSets/Main"):
        (root / folder).mkdir(parents=True)
    for split, samples in lists.items():
        stems = [f"{root.name}_{split}_{k}" for k in range(len(samples))]
        (root / f"ImageSets/Main/{split}.txt").write_text("\n".join(stems))
        for stem, sample in zip(stems, samples, strict=True):
            sample.image.save(root / f"JPEGImages/{stem}.png")
            annotations = [
                (t.name, (t.box[0] + 1, t.box[1] + 1, *t.box[2:])) for t in sample.annotations
            ]
            objects = "".join(voc_object(*annotation) for annotation in annotations)
            (root / f"Annotations/{stem}.xml").write_text(voc_xml(objects))
    return root


def write_coco(file, images, samples=None, change=lambda content: None):
    images.mkdir(parents=True, exist_ok=True)
    content = {"images": [], "annotations": []}
    content["categories"] = [{"id": key, "name": name} for name, key in CATEGORIES.items()]
    for k, sample in enumerate(samples or draw_samples(5, seed=0)):
        sample.image.save(images / f"{k}.png")
        content["images"].append({"id": 3 * k, "file_name": f"{k}.png", "width": 64, "height": 64})
        for name, (left, top, right, bottom), mask, *_ in sample.annotations:
            content["annotations"].append(
                {"id": len(content["annotations"]), "image_id": 3 * k}
                | {"category_id": CATEGORIES[name], "bbox": [left, top, right - left, bottom - top]}
                | {"segmentation": mask | {"counts": mask["counts"].decode()}, "iscrowd": 0}
            )
    change(content)
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(json.dumps(content))
    return file

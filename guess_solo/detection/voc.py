"""Reads PASCAL VOC: one XML file an image, and lists of them."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree

from guess_solo.data.annotations import Annotation, BadAnnotation, Sample, check_box, checked_size
from guess_solo.data.finding import SUFFIXES, find_files
from guess_solo.errors import InputError

FLAGS = {"": False, "0": False, "false": False, "unspecified": False, "1": True, "true": True}


def read_voc(listing: Path) -> Iterator[Sample]:
    """Yield the samples of a list in `ImageSets/Main`, or those of a whole folder."""
    root = listing if listing.is_dir() else listing.parents[2]
    is_tidy = (root / "Annotations").is_dir()
    files, images = (root / "Annotations", root / "JPEGImages") if is_tidy else (root, root)
    by_stem = defaultdict(list)
    for name in find_files(images, SUFFIXES):
        by_stem[_stem(name)].append(images / name)

    written = {_stem(name): files / name for name in find_files(files, (".xml",))}
    for stem in written if listing.is_dir() else _listed(listing):
        if stem not in written:
            raise BadAnnotation(listing, f"it lists {stem}, and there is no {files / stem}.xml")
        if len(by_stem[stem]) != 1:
            raise BadAnnotation(
                written[stem], f"{images} has {len(by_stem[stem])} images called {stem}"
            )
        yield _sample(written[stem], by_stem[stem][0])


def _stem(name: str) -> str:
    return name.rpartition(".")[0]


def _listed(listing: Path) -> list[str]:
    try:
        lines = listing.read_text(encoding="utf-8-sig").splitlines()
    except UnicodeDecodeError:
        raise InputError(f"{listing} is not UTF-8 text. Save it as such.") from None
    return list(dict.fromkeys(line.strip() for line in lines if line.strip()))


def _sample(file: Path, image: Path) -> Sample:
    try:
        root = ElementTree.parse(file).getroot()
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise BadAnnotation(file, f"it is not valid XML ({error})") from None
    if root.tag != "annotation":
        raise BadAnnotation(file, f"it starts with <{root.tag}>, where VOC has <annotation>")

    def number(element: ElementTree.Element, tag: str, default: str = "") -> float:
        text = element.findtext(tag, "").strip() or default
        try:
            return float(text)
        except ValueError:
            raise BadAnnotation(file, f"{tag} is {text!r}, which is not a number") from None

    stated = number(root, "size/width", "0"), number(root, "size/height", "0")
    size, annotations = checked_size(file, image, stated), []
    for count, element in enumerate(root.findall("object"), start=1):
        name, flag = (element.findtext(tag, "").strip() for tag in ("name", "difficult"))
        if not name or flag.lower() not in FLAGS:
            raise BadAnnotation(file, f"object {count} needs a name, and 0 or 1 for difficult")
        corners = [number(element, f"bndbox/{tag}") for tag in ("xmin", "ymin", "xmax", "ymax")]
        check_box(file, f"object {count}", corners, size)
        left, top, right, bottom = corners  # VOC counts pixels from 1, and includes both ends.
        box = left - 1, top - 1, right, bottom
        annotations.append(Annotation(name, box, is_difficult=FLAGS[flag.lower()]))
    return Sample(image, size, annotations)

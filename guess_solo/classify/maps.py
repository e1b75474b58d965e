"""Heat maps of images, and their files."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path, PurePath
from typing import NamedTuple, Self

import numpy as np
from PIL import Image
from torch import Tensor

from guess_solo.classify.close_ups import heat_in
from guess_solo.classify.heads.anomalies import MAP_SIDE, AnomalyScorer
from guess_solo.classify.heads.evidence import HeatMaps
from guess_solo.classify.heads.head import Head
from guess_solo.classify.naming import Names, check_outside, safe_name, stem_for
from guess_solo.data.boxes import file_and_box
from guess_solo.data.image_set import ImageSet
from guess_solo.features.encoder import Encoder
from guess_solo.messages import with_progress
from guess_solo.reports.pictures import with_heat
from guess_solo.runs.files import replacing
from guess_solo.runs.outputs import check_output, writing

MAX_SIDE = 1024


class Maps(NamedTuple):
    """Heat maps of the images that could be read."""

    images: ImageSet
    heat: np.ndarray
    """N x H x W, over what the encoder saw."""
    encoder: Encoder
    strangeness: np.ndarray | None = None

    @classmethod
    def of_answers(cls, encoder: Encoder, head: Head, images: ImageSet) -> Self:
        """The patch head's maps, if the encoder has one. They come with its features."""
        if encoder.identity.map_size:
            found = encoder.embed(images)
            return cls(found.images, heat_in(found, encoder).numpy(), encoder)
        found = encoder.of([HeatMaps(encoder.networks, head)]).embed(images)
        return cls(found.images, found.vectors.view(-1, MAP_SIDE, MAP_SIDE).numpy(), encoder)

    @classmethod
    def of_strangeness(cls, encoder: Encoder, memory: Tensor, images: ImageSet) -> Self:
        found = encoder.of([AnomalyScorer(encoder.networks[0], memory)]).embed(images)
        rows = found.vectors[0].numpy()
        return cls(found.images, rows[:, 1:].reshape(-1, MAP_SIDE, MAP_SIDE), encoder, rows[:, 0])

    def picture(self, row: int, max_side: int = MAX_SIDE) -> Image.Image:
        """An image under its heat map. If the run sees only the centre, that part is shown."""
        picture = replace(self.images, draft_side=max_side).picture(row)
        if not (steps := self.encoder.preprocessing).is_whole:
            picture = steps.framed(picture)
        return with_heat(picture, self.heat[row], max_side)

    def save(self, files: dict[str, Path]) -> None:
        """Write each map to the file that `files` gives for its image's name."""
        for row, name in enumerate(with_progress(self.images.names(), "Maps", len(self.images))):
            with writing(files[name]), replacing(files[name]) as draft:
                self.picture(row).save(draft, "PNG", compress_level=1)


def map_files(folder: Path, names: Sequence[str], inputs: Sequence[Path]) -> dict[str, Path]:
    """A new file in `folder` for each image's name, with the folders that tell them apart."""
    check_outside(folder, inputs, "--maps")
    names, taken = list(dict.fromkeys(names)), Names()
    paths = (folder / taken.new(stem, ".png") for stem in _relative(names))
    files = dict(zip(names, paths, strict=True))
    for path in files.values():
        check_output(path)
    return files


def _relative(names: list[str]) -> Iterator[PurePath]:
    """Safe relative paths for these names, without the folders that they all share."""
    images = [(PurePath(file), box) for file, box in map(file_and_box, names)]
    shared = len(os.path.commonprefix([path.parts[:-1] for path, _ in images]))  # noqa: RUF071
    for path, box in images:
        yield PurePath(*map(safe_name, path.parts[shared:-1]), stem_for(path, box))

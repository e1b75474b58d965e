"""Which image each view of a draw is made from."""

import itertools
from collections.abc import Sequence

import numpy as np

from guess_solo.config.views import RandomResizedCrop, View
from guess_solo.data.image_set import ImageSet


class ViewSources:
    """Picks the image for each view of a draw.

    Without orbits, all `views` show the drawn image. With them, only the first one does.
    `with_canonical` adds a last view: the orbit's canonical image, as evaluation would show it.
    """

    def __init__(
        self, images: ImageSet, augmentations: Sequence[View], with_canonical: bool = False
    ) -> None:
        single = {"num_crops": 1}
        self.views = [
            v.model_copy(update=single) for v in augmentations for _ in range(v.num_crops)
        ]
        self.partners, self.with_canonical = len(self.views) - 1, with_canonical
        if with_canonical:
            kept = self.views[0].model_dump(include={"crop_size", "num_crops", "mean", "std"})
            self.views.append(View(**kept, rrc=RandomResizedCrop(enabled=False)))
        ends = np.cumsum([view.num_crops for view in augmentations] + [1] * with_canonical).tolist()
        self.groups = [(self.views[a], slice(a, b)) for a, b in itertools.pairwise([0, *ends])]
        """Each setting, and the views that share it."""

        self.orbits, self.canonicals = images.orbit_numbers(), images.canonical_rows()
        self.by_orbit = self.orbits.argsort(kind="stable")
        self.sizes = np.bincount(self.orbits)
        self.starts = self.sizes.cumsum() - self.sizes

    def all_rows(self, draws: np.ndarray) -> np.ndarray:
        if len(self.sizes) == len(self.orbits):
            return draws[:, :1].repeat(len(self.views), axis=1)
        return np.array([self.rows(index, seed) for index, seed in draws.tolist()])

    def rows(self, index: int, seed: int) -> list[int]:
        """The image for each view. No other member of the orbit is taken twice before all were."""
        orbit = self.orbits[index]
        partners = [index] * self.partners
        if self.sizes[orbit] > 1:
            members = self.by_orbit[self.starts[orbit] :][: self.sizes[orbit]]
            others, rng = members[members != index], np.random.default_rng([seed, 1])
            chosen = rng.choice(others, min(self.partners, len(others)), replace=False)
            partners = np.resize(chosen, self.partners).tolist()
        return [index, *partners, *[int(self.canonicals[index])] * self.with_canonical]

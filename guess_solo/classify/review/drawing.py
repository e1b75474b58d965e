"""Draws checks from the images under review, and records what they were drawn from."""

from collections.abc import Sequence

import numpy as np
import torch

from guess_solo.classify.heads.coverage import Partition
from guess_solo.classify.loaded import LoadedRun
from guess_solo.classify.populations import Populations
from guess_solo.classify.review.choosing import Draw, draw_order
from guess_solo.classify.review.collection import Collection


class Drawing:
    """A draw from those of a collection's images that are not held out or `excluded`.

    Its population is fixed now, before any further image is labelled.

    Attributes:
        drawn: The images that have been offered as checks, also by an earlier command.
    """

    def __init__(
        self, loaded: LoadedRun, collection: Collection, excluded: Sequence[int] = ()
    ) -> None:
        self._populations, self._keys = Populations(loaded), collection.keys
        keys, is_labelled = self._keys, collection.labels.numpy() >= 0
        checks = keys[collection.is_check & is_labelled]
        earlier = self._populations.of_checks(checks, keys[is_labelled], collection.table)

        pool = np.setdiff1d(np.flatnonzero(~collection.is_held_out), excluded)
        self._population = self._populations.begin(keys[pool], keys[is_labelled])
        self.drawn = set(np.flatnonzero(np.isin(keys, self._populations.all_checks())).tolist())
        self.record([])
        self._strata = Partition.of([*earlier, self._population]).stratum_of(keys)
        self._shuffled = torch.from_numpy(pool)[draw_order(collection.digests[k] for k in pool)]

    def next(
        self, is_labelled: np.ndarray, is_check: np.ndarray, is_settled: np.ndarray | bool = False
    ) -> Draw:
        """The checks to come. A copy of a labelled image is none, nor is one that `is_settled`."""
        keys, strata = self._keys[: len(is_labelled)], self._strata[: len(is_labelled)]
        is_open = ~(np.isin(keys, keys[is_labelled]) | is_settled)
        return Draw.of(self._shuffled, strata, is_open, is_check & is_labelled)

    def record(self, drawn: Sequence[int]) -> None:
        """Note that these images are offered as checks."""
        self.drawn.update(drawn)
        self._populations.record(self._population, self._keys[np.array(drawn, int)])

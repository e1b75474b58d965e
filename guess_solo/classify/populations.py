"""A run's record of the images that each check was drawn from. A record is never widened.

For each population, the folder `checks` has `NAME.npy` with the keys of its images, and `NAME.txt`
with those of the checks that were drawn from it.
"""

import contextlib
import hashlib
import io
import os
import re
from dataclasses import dataclass

import numpy as np

from guess_solo.classify.classifier import Classifier
from guess_solo.classify.heads.coverage import Answered, Audit, Partition, keys_of
from guess_solo.classify.loaded import LoadedRun
from guess_solo.config.data import Data
from guess_solo.data.image_set import ImageSet
from guess_solo.data.sources.trees import is_there
from guess_solo.data.splits import named_splits
from guess_solo.errors import InputError
from guess_solo.features.digests import file_digests
from guess_solo.messages import log
from guess_solo.runs.files import replacing


@dataclass(frozen=True)
class Populations:
    loaded: LoadedRun

    def begin(self, pool: np.ndarray, labelled: np.ndarray) -> np.ndarray:
        """The population of a new draw from the images of `pool`. All are given as keys."""
        earlier = Partition.of([self._images(name) for name in self._drawn()])
        return earlier.population_for(pool, labelled)

    def record(self, population: np.ndarray, checks: np.ndarray) -> None:
        """Note that these `checks` have been drawn from a `population`."""
        if not self._is_writable:
            return
        name = hashlib.sha256(population.tobytes()).hexdigest()[:16]
        images = self.loaded.run.checks_path / f"{name}.npy"
        if not images.exists():
            np.save(content := io.BytesIO(), population)
            with replacing(images, is_shared=True) as draft:
                draft.write_bytes(content.getvalue())
        new = np.setdiff1d(checks, self._drawn().get(images.stem, checks[:0]))
        with images.with_suffix(".txt").open("a", encoding="ascii") as file:
            file.write("".join(f"{key.tobytes().hex()}\n" for key in new))

    def all_checks(self) -> np.ndarray:
        """The keys of all images that have ever been drawn."""
        return np.concatenate([keys_of([]), *self._drawn().values()])

    def of_checks(
        self, checks: np.ndarray, labelled: np.ndarray, table: Data | None
    ) -> list[np.ndarray]:
        """The populations that `checks` were drawn from, which are among the `labelled` images.

        One that no draw of ours gave stands for the run's images and those of its `table`, as they
        are when it is first seen.
        """
        drawn = self._drawn()
        found = [self._images(name) for name, keys in drawn.items() if np.isin(keys, checks).any()]
        unknown = np.setdiff1d(checks, self.all_checks())
        if not len(unknown):
            return found

        pool = [labelled]
        pool += [keys for keys in self._splits(table) if np.isin(unknown, keys).any()]
        if self._is_writable:  # Without a record, the checks would grow with the folder.
            pool += self._splits(self.loaded.cfg.data)[:1]
        else:
            log.warning(
                "%s is read-only, so it cannot keep track of new checks.", self.loaded.run.path
            )
        population = self.begin(np.concatenate(pool), self._labelled_before(unknown))
        self.record(population, unknown)
        return [*found, population]

    def _labelled_before(self, checks: np.ndarray) -> np.ndarray:
        """The keys of the labels that are known to be older than these checks."""
        stored = self.loaded.stored_classifier(is_needed=False)
        keys = keys_of(stored.labels.features.digests if stored else [])
        return keys[:0] if np.isin(checks, keys).any() else keys

    def _splits(self, data: Data | None) -> list[np.ndarray]:
        """The keys of the training and any held-out images, if those are at hand."""
        if data and not data.is_published and all(map(is_there, data.train_places)):
            with contextlib.suppress(InputError):
                splits = named_splits(self.loaded.cfg.data.pointing_at(data))
                return [keys_of_images(self.loaded, split) for split in splits if split]
        return []

    def _drawn(self) -> dict[str, np.ndarray]:
        """By each population's name, the keys of its checks."""
        drawn = {}
        for path in sorted(self.loaded.run.checks_path.glob("*.txt")):
            lines = re.findall(r"[0-9a-f]{16}$", path.read_text("latin-1"), re.MULTILINE)
            drawn[path.stem] = keys_of(map(bytes.fromhex, lines))
        return drawn

    def _images(self, name: str) -> np.ndarray:
        path = self.loaded.run.checks_path / f"{name}.npy"
        try:
            return np.load(path)
        except (OSError, ValueError, EOFError):
            log.warning("%s is lost or damaged, so its checks speak for no image.", path)
            return keys_of([])

    @property
    def _is_writable(self) -> bool:
        run = self.loaded.run
        return os.access(run.checks_path if run.checks_path.exists() else run.path, os.W_OK)


def keys_of_images(loaded: LoadedRun, images: ImageSet) -> np.ndarray:
    if images.has_files:
        return keys_of_files(loaded, images.names())
    return keys_of(loaded.encoder.for_a_sample().embed(images).digests)


def keys_of_files(loaded: LoadedRun, paths: list[str]) -> np.ndarray:
    return keys_of(digest for digest, _ in file_digests(paths, loaded.store) if digest)


def audit_of(loaded: LoadedRun, labelled: Answered, table: Data | None) -> Audit:
    """The audit of these labelled images, which are sorted by key and come from `table`."""
    checks = labelled.keys[labelled.is_check]
    return Audit(
        labelled, Partition.of(Populations(loaded).of_checks(checks, labelled.keys, table))
    )


def audit_of_classifier(loaded: LoadedRun, classifier: Classifier) -> Audit:
    """The audit of a classifier's own labels. It is kept for the next call."""
    if not loaded.audited or loaded.audited[0] is not classifier:
        loaded.audited = classifier, audit_of(loaded, classifier.answered, classifier.labels.data)
    return loaded.audited[1]

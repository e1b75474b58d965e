"""`python -m benchmarks.review RUN DATA OTHER` sets each list of `review` beside its baseline.

DATA holds `train/` and `test/`, and OTHER images of another kind. It needs cleanlab 2.9 or later,
which is under the Apache licence, and ImageHash.
"""

import argparse
import io
import itertools
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image, ImageEnhance, ImageOps
from scipy.sparse.csgraph import connected_components
from torch import Tensor

import guess_solo
from guess_solo.classify.heads.head import Head
from guess_solo.classify.model import Model
from guess_solo.classify.review.choosing import Draw, offer
from guess_solo.classify.review.copies import find_copies
from guess_solo.classify.review.matching import Thumbnails, thumbnail
from guess_solo.classify.review.outliers import reconstruction_error
from guess_solo.classify.review.suspects import suspects
from guess_solo.config.data import Reading
from guess_solo.data.classes import Classes
from guess_solo.data.decoding import read_image
from guess_solo.data.sources.places import list_images
from guess_solo.features.encoder import undescribed
from guess_solo.features.neighbours import nearest, neighbours, sample_of, unit

SEEDS, ROUNDS, PLANTED = range(5), 4, 100
Scores = Iterator[tuple[str, float]]


class Features(NamedTuple):
    vectors: Tensor
    labels: Tensor


def _recompressed(image: Image.Image, _: np.random.Generator) -> Image.Image:
    image.save(file := io.BytesIO(), "JPEG", quality=60)
    return Image.open(file).convert("RGB")


def _cropped(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    size = np.array(image.size)
    corner = rng.integers(size - (kept := (0.9 * size).round().astype(int)) + 1)
    return image.crop((*corner.tolist(), *(corner + kept).tolist()))


CHANGES: dict[str, Callable[[Image.Image, np.random.Generator], Image.Image]] = {
    "resized": lambda image, _: image.resize((image.width * 3 // 4, image.height * 3 // 4)),
    "recompressed": _recompressed,
    "flipped": lambda image, _: ImageOps.mirror(image),
    "cropped": _cropped,
    "brightened": lambda image, _: ImageEnhance.Brightness(image).enhance(1.2),
}


def _classes(count: int) -> Classes:
    return Classes.of(list(map(str, range(count))))


def labelling(train: Features, test: Features, plain: Head, seed: int) -> Scores:
    """In rounds of 2.5 images a class, from a random nine tenths of the training images."""
    classes = int(train.labels.max()) + 1
    part = sample_of(torch.arange(len(train.labels)), 9 * len(train.labels) // 10, seed)
    features, truth = train.vectors[part], train.labels[part]
    named, shuffled = _classes(classes), torch.arange(len(truth))
    one_stratum, is_check = np.zeros(len(truth), int), np.zeros(len(truth), bool)
    for name in ("review", "random", "least certain"):
        labels, head = torch.full_like(truth, -1), plain
        for turn in range(1, ROUNDS + 1):
            budget = round(2.5 * turn * classes) - int((labels >= 0).sum())
            free = torch.nonzero(labels < 0)[:, 0]
            if name == "review":
                draw = Draw.of(shuffled, one_stratum, labels.numpy() < 0, is_check)
                found = offer(plain, features[None], labels, named, draw, budget)
                chosen = torch.cat([found.chosen, found.checks])
                is_check[found.checks.numpy()] = True
            elif name == "random" or turn == 1:
                chosen = free[:budget]
            else:
                beliefs = head.predict_proba(features[free][None])
                chosen = free[torch.special.entr(beliefs).sum(dim=1).topk(budget).indices]
            labels[chosen] = truth[chosen]
            head = plain.fit(features[labels >= 0][None], named.targets(labels[labels >= 0]))
            if turn % 2 == 0:
                answers = head.predict_proba(test.vectors[None]).argmax(dim=1)
                yield f"Top-1 at {2.5 * turn:g} a class: {name}", _share(answers == test.labels)


def swapped_labels(test: Features, head: Head, seed: int) -> Scores:
    from cleanlab.rank import get_label_quality_scores
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import StratifiedKFold, cross_val_predict

    rows, labels, rng = unit(test.vectors), test.labels.clone(), np.random.default_rng(seed)
    planted, classes = rng.permutation(len(labels))[: len(labels) // 20], int(labels.max()) + 1
    labels[planted] = (
        labels[planted] + torch.from_numpy(rng.integers(1, classes, len(planted)))
    ) % classes
    yield (
        "Swapped labels found: review",
        _found(suspects(head, test.vectors[None], labels, _classes(classes))[1], planted),
    )
    rows = rows @ torch.linalg.qr(rows.T).Q  # Fewer columns with the same dot products, for speed.
    for cost in (1, 10, 100):
        model = LogisticRegression(C=cost, max_iter=1000)
        folds = StratifiedKFold(shuffle=True, random_state=0)
        beliefs = cross_val_predict(model, rows, labels.numpy(), cv=folds, method="predict_proba")
        for method in ("self_confidence", "normalized_margin"):
            quality = get_label_quality_scores(labels.numpy(), beliefs, method=method)
            yield (
                f"Swapped labels found: cleanlab, {method}, C = {cost}",
                _found(-torch.from_numpy(quality), planted),
            )


def group_numbers(rows: Tensor, pictures: list[Image.Image]) -> np.ndarray:
    """For each picture the index of the one that `review` would keep for it."""
    pixels, sizes = np.stack(list(map(thumbnail, pictures))), np.array([p.size for p in pictures])
    thumbnails = Thumbnails(torch.from_numpy(pixels), torch.from_numpy(sizes.min(axis=1)))
    numbers = np.arange(len(pictures))
    for group in find_copies(rows, thumbnails, lambda index: int(sizes[index].prod())):
        numbers[list(group)] = next(iter(group))
    return numbers


def paths_in(folder: Path) -> list[str]:
    return [row.path for row in list_images(folder, Reading())]


def planted_copies(model: Model, paths: list[str], features: Tensor, seed: int) -> Scores:
    import imagehash

    rng, pictures = np.random.default_rng(seed), [read_image(Path(path)) for path in paths]
    originals = rng.permutation(len(paths))[:PLANTED]
    kinds = list(CHANGES) * (PLANTED // len(CHANGES))
    copies = [CHANGES[kind](pictures[k], rng) for k, kind in zip(originals, kinds, strict=True)]
    rows = unit(_own(model, features, torch.from_numpy(model.embed(copies).embeddings)))
    bits = torch.tensor(
        np.stack([imagehash.phash(p).hash.ravel() for p in pictures + copies])
    ).float()
    distances = torch.cdist(bits, bits, p=1).fill_diagonal_(64)
    found = {"review": group_numbers(rows, pictures + copies)}
    for limit in (6, 10, 14):
        found[f"perceptual hash, {limit} bits"] = connected_components(distances <= limit)[1]
    for name, groups in found.items():
        is_found = torch.from_numpy(groups[originals] == groups[len(paths) :])
        sizes = np.bincount(groups)
        yield f"Copies found: {name}", _share(is_found)
        yield (
            f"Listed pairs that were planted: {name}",
            100 * int(is_found.sum()) / max(1, (sizes * (sizes - 1) // 2).sum()),
        )
        for k, kind in enumerate(CHANGES) if name == "review" else ():
            yield f"Copies found: review, {kind}", _share(is_found[k :: len(CHANGES)])


def strangers(model: Model, others: list[str], features: Tensor, seed: int) -> Scores:
    chosen = np.random.default_rng(seed).permutation(others)[: len(features) // 100].tolist()
    mixed = _own(model, features, torch.from_numpy(model.embed(chosen).embeddings))
    rows, planted = unit(mixed), np.arange(len(features), len(mixed))
    yield "Strangers found: review", _found(reconstruction_error(rows), planted)
    for k in (1, 10, 50):
        yield (
            f"Strangers found: distance to neighbour {k}",
            _found(-neighbours(rows, k).cosines[:, -1], planted),
        )


def search(features: Tensor) -> Scores:
    """Each vector is a random blend of three images' features."""
    for count in (20_000, 200_000):
        rng = np.random.default_rng(0)
        blends = zip(
            rng.dirichlet([1] * 3, count).T,
            rng.integers(len(features), size=(3, count)),
            strict=True,
        )
        rows = unit(
            torch.stack([torch.tensor(s).float()[:, None] * features[k] for s, k in blends]).sum(
                dim=0
            )
        )
        start, found = time.perf_counter(), neighbours(rows, 10).rows[:1000]
        yield f"Seconds for {count:,} vectors", time.perf_counter() - start
        exact = nearest(rows[:1000], rows, 11).rows[:, 1:]
        yield (
            f"Exact neighbours found of {count:,}",
            _share((exact[..., None] == found[:, None]).any(dim=2)),
        )


def _own(model: Model, *features: Tensor) -> Tensor:
    """Those by which `review` finds copies and outliers."""
    return undescribed(torch.cat(features), model._loaded.encoder.groups)


def _share(is_so: Tensor) -> float:
    return 100 * float(is_so.float().mean())


def _found(scores: Tensor, planted: np.ndarray) -> float:
    return 100 * float(np.isin(scores.topk(len(planted)).indices, planted).mean())


def embedded(model: Model, folder: Path) -> Features:
    result = model.embed(folder)
    labels = np.unique([Path(path).parent.name for path in result.paths], return_inverse=True)[1]
    return Features(torch.from_numpy(result.embeddings), torch.from_numpy(labels))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.review")
    for name in ("run", "data", "other"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--search", action="store_true", help="also time the neighbour search")
    args = parser.parse_args()
    model, results = guess_solo.load(args.run), defaultdict(list)
    train, test = (embedded(model, args.data / split) for split in ("train", "test"))
    head = model._loaded.head
    for seed in SEEDS:
        for name, value in itertools.chain(
            labelling(train, test, head, seed),
            swapped_labels(test, head, seed),
            planted_copies(model, paths_in(args.data / "test"), test.vectors, seed),
            strangers(model, paths_in(args.other), test.vectors, seed),
            search(_own(model, train.vectors)) if args.search and not seed else (),
        ):
            results[name].append(value)
    for name, values in sorted(results.items()):
        print(f"| {name} | {np.mean(values):.1f} ± {np.std(values):.1f} |")


if __name__ == "__main__":
    main()

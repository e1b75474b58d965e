import contextlib
import csv
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils._python_dispatch import TorchDispatchMode

aten = torch.ops.aten
ROOT = Path(__file__).parents[1]
COLOURS = {"blue": (30, 30, 200), "green": (30, 200, 30), "red": (200, 30, 30)}


def write_images(root, per_class, seed=0, size=(16, 20)):
    rng = np.random.default_rng(seed)
    for name, colour in COLOURS.items():
        (root / name).mkdir(parents=True)
        for index in range(per_class):
            pixels = np.array(colour) + rng.integers(-30, 50, (*size, 3))
            Image.fromarray(pixels.astype(np.uint8)).save(root / name / f"{index}.png")


def write_orbits(root, per_class, first=0):
    """CLASS/ORBIT/IMAGE: three noisy pictures of one pattern, of which the last is canonical."""
    for label, (name, colour) in enumerate(COLOURS.items()):
        for orbit in range(first, first + per_class):
            rng = np.random.default_rng([label, orbit])
            pattern = np.array(colour) + rng.integers(-20, 40, (4, 4, 3)).repeat(4, 0).repeat(4, 1)
            (root / name / str(orbit)).mkdir(parents=True)
            for stem in ("0", "1", "2-canonical"):
                pixels = (pattern + rng.integers(-9, 9, pattern.shape)).astype(np.uint8)
                Image.fromarray(pixels).save(root / name / str(orbit) / f"{stem}.png")


def shrunk(images, folder):
    """Overrides that shrink any recipe to 3 steps an epoch, with the run in folder/run."""
    return [
        "name=run",
        f"checkpoint.dir={folder}",
        "data.dataset=custom",
        f"data.train_path={images / 'train'}",
        f"data.val_path={images / 'val'}",
        "data.num_workers=0",
        "augmentations.0.crop_size=12",
        "backbone.name=narrow",
        "backbone.kwargs.width=4",
        "method_kwargs.proj_hidden_dim=16",
        "method_kwargs.proj_output_dim=8",
        "optimizer.batch_size=16",
        "optimizer.lr=0.01",  # At 0.1, training on grey views can unlearn the colours.
        "max_epochs=2",
        "checkpoint.frequency=1",  # By default these two depend on the machine's speed.
        "check_val_every_n_epoch=1",
        "accelerator=cpu",
        "precision=32-true",
        "evaluation.probe_epochs=10",
    ]


def with_backbone(options, name):
    return [
        *(item for item in options if not item.startswith("backbone.")),
        f"backbone.name={name}",
    ]


@contextlib.contextmanager
def in_chromium(file):
    """The page at a phone's width. It must load nothing else, and show all its images."""
    from playwright.sync_api import sync_playwright

    if not shutil.which("chromium"):
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page, requests, messages = browser.new_page(viewport={"width": 400, "height": 800}), [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: messages.append(message.text))
        page.goto(file.as_uri())
        assert requests == [page.url] and not messages
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        assert page.evaluate("document.documentElement.scrollWidth") <= 400
        yield page


def python(*args, cwd=None, check=True, executable=sys.executable, timeout=900, **environment):
    """Run Python in a new process, and show its output if it fails."""
    result = subprocess.run(
        [executable, *map(str, args)],
        cwd=cwd,
        env=os.environ | {key: str(value) for key, value in environment.items()},
        capture_output=True,
        text=True,
        timeout=timeout,
    )
    assert not check or result.returncode == 0, result.stdout + result.stderr
    return result


def wait_for(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "The wait timed out."
        time.sleep(0.02)


def train(recipe, *overrides):
    from guess_solo.training.configuring import load_config
    from guess_solo.training.ensemble import pretrain

    return pretrain(load_config(recipe, overrides))


def evaluate(run, overrides=(), untrained=False, shots=()):
    """What `guess-solo evaluate` writes. The run need not be finished."""
    from guess_solo.classify.loaded import LoadedRun
    from guess_solo.classify.scoring import Scoring

    loaded = LoadedRun(type(run).open(run.path), overrides, takes_unfinished=True)
    return Scoring(loaded, None, shots).report(untrained)


@contextlib.contextmanager
def counting_passes(*kinds):
    """A list that gets each image that goes through a network of these classes."""
    seen = []

    def note(module, inputs):
        if isinstance(module, kinds):
            seen.extend(image for image in inputs[0] if image.any())  # A blank one finds the width.

    with torch.nn.modules.module.register_module_forward_pre_hook(note):
        yield seen


class Waits(TorchDispatchMode):
    """Records the operations for which a GPU's host would wait."""

    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        is_masked = func.overloadpacket in (aten.index, aten.index_put_) and any(
            index is not None and index.dtype == torch.bool for index in args[1]
        )
        waiting = (aten._local_scalar_dense, aten.nonzero, aten.masked_select, aten.equal)
        if is_masked or func.overloadpacket in waiting:
            self.seen.append(func)
        return func(*args, **(kwargs or {}))


class Stopped(Exception):
    pass


@contextlib.contextmanager
def stopped_after_a_save(count=1):
    """The training inside ends as soon as it has written so many checkpoints, one an epoch."""
    from guess_solo.training import timetables
    from guess_solo.training.saving import BlockCheckpointer

    save, saves = BlockCheckpointer.save, []

    def save_and_stop(*args):
        saves.append(save(*args))
        if len(saves) == count:
            raise Stopped

    with pytest.MonkeyPatch.context() as patch, pytest.raises(Stopped):
        patch.setattr(BlockCheckpointer, "save", save_and_stop)
        patch.setattr(timetables, "UNSAVED_SECONDS", 0)
        yield


def assert_learnt(run):
    """The loss has reached block 0's first weights, and `load` gives those of the checkpoint."""
    import guess_solo
    from guess_solo.runs.pretrained import untrained_backbone

    [backbone, *_] = guess_solo.load(run.path, ["accelerator=cpu"]).backbones
    assert same(backbone.state_dict(), weights(run.checkpoint_path(0), "backbone."))
    pairs = zip(
        backbone.parameters(), untrained_backbone(run.read_config()).parameters(), strict=True
    )
    last, first = next((a, b) for a, b in pairs if a.ndim == 4)
    # Weight decay alone would shrink them all alike.
    assert (last / last.norm() - first / first.norm()).norm() > 1e-6


def assert_scores_its_weights(run, untrained=None):
    """On the digits, which tell networks apart, against scikit-learn's nearest neighbour."""
    from sklearn.datasets import load_digits
    from sklearn.neighbors import KNeighborsClassifier

    import guess_solo
    from guess_solo.models.small import NarrowNet

    keys = ["data.dataset=digits", "evaluation.knn_k=1", "evaluation.probe_epochs=1"]
    model, digits = guess_solo.load(run.path, [*keys, "accelerator=cpu"]), load_digits()
    inputs = torch.stack([model.preprocess(image / 16) for image in digits.images])

    def score(state):
        network = NarrowNet(width=4).eval()
        network.load_state_dict(state)
        features, knn = network(inputs).detach(), KNeighborsClassifier(1, metric="cosine")
        knn.fit(features[:1200].double(), digits.target[:1200])
        return pytest.approx(100 * knn.score(features[1200:], digits.target[1200:]), abs=0.4)

    report = model.evaluate(untrained=untrained is not None)
    blocks = [weights(path, "backbone.") for path in sorted(run.path.glob("block-*/last.ckpt"))]
    assert report["knn"]["blocks"] == list(map(score, blocks))
    if untrained:
        assert report["untrained"]["knn"]["vote"] == score(untrained)
    return report


def build(recipe, *overrides, seed=0):
    """A recipe's method for three classes, seeded, whose logged values end up in `.logged`."""
    from guess_solo.methods.registry import method_class
    from guess_solo.training.block import block_config
    from guess_solo.training.configuring import load_config

    cfg = load_config(recipe, overrides)
    torch.manual_seed(seed)
    model = method_class(cfg.method)(block_config(cfg, 0, 3))
    model.logged = {}
    model.log = lambda name, value, **_: model.logged.update({name: value})
    model.log_dict = lambda values, **_: model.logged.update(values)
    return model


def files_at(places, has_orbits=False, **reading):
    """The table of the training images in these places."""
    from guess_solo.config.data import Reading
    from guess_solo.data.sources.places import read_places

    table = read_places(places, Reading(has_orbits=has_orbits, **reading))
    if table.doubt:
        raise table.doubt
    return table.for_training()


def list_images(place, **reading):
    from guess_solo.config.data import Reading
    from guess_solo.data.sources import places

    return [row.path for row in places.list_images(place, Reading(**reading))]


def source_of(images):
    """The table of labelled images from Python."""
    from guess_solo.data.sources.given import data_of, labelled

    data = data_of(images)
    return labelled(data.given.train, data.reading)


def images_at(place, has_orbits=False):
    from guess_solo.data.image_set import ImageSet

    return ImageSet.of(files_at([place], has_orbits), has_orbits=has_orbits)


def image_set(items, labels, classes=(), **more):
    """Of an N x H x W x C array, or of a list of files."""
    from guess_solo.data.image_set import ImageSet
    from guess_solo.data.sources.memory import Pixels
    from guess_solo.data.table import Table

    source = Pixels(items) if isinstance(items, np.ndarray) else Table.of_files(map(str, items))
    return ImageSet(source, np.arange(len(items)), np.asarray(labels), list(classes), **more)


def random_batch(n=16, size=12):
    generator = torch.Generator().manual_seed(1)
    view = torch.randn(n, 3, size, size, generator=generator)
    other = view + torch.randn(view.shape, generator=generator) / 2
    return torch.arange(n), [view, other], torch.arange(n) % 3


def weights(checkpoint, prefix=""):
    state = torch.load(checkpoint, weights_only=True)["state_dict"]
    chosen = {k.removeprefix(prefix): v for k, v in state.items() if k.startswith(prefix)}
    assert chosen
    return chosen


def same(first, second):
    return first.keys() == second.keys() and all(torch.equal(first[k], second[k]) for k in first)


def logged(block_path, column, folder="logs"):
    """A metric's values, over all starts of a block."""
    values = []
    for path in sorted(block_path.glob(f"{folder}/version_*/metrics.csv")):
        with path.open() as file:
            values += [float(row[column]) for row in csv.DictReader(file) if row.get(column)]
    return values


# What each of the paper's baselines needs beyond barlow_twins_cpu and the `tiny` fixture.
BASELINES = {
    "barlow_twins": [],
    "byol": ["method_kwargs.pred_hidden_dim=16"],
    "simclr": ["method_kwargs.temperature=0.1"],
    "simsiam": ["method_kwargs.pred_hidden_dim=16"],
    "swav": [
        "method_kwargs={temperature: 0.1, num_prototypes: 6}",
        "method_kwargs={queue_size: 32, epoch_queue_starts: 1}",
        "augmentations=[{crop_size: 12, num_crops: 2}, {crop_size: 8, num_crops: 2}]",
    ],
    "wmse": [
        "method_kwargs={whitening_size: 8, proj_output_dim: 3, whitening_eps: 0.01}",
        "augmentations.0.num_crops=4",
    ],
}


def results(out):
    with (out / "results.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def plan_of(*args):
    """The plan of `guess-solo reproduce` with these arguments."""
    from guess_solo.cli.parser import create_parser
    from guess_solo.cli.reproduce import create_request
    from guess_solo.experiments.plan import Plan

    parsed, overrides = create_parser().parse_known_args(["reproduce", *map(str, args)])
    parsed.overrides += overrides
    return Plan(create_request(parsed))

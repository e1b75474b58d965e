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
        "accelerator=cpu",
        "precision=32-true",
        "evaluation.probe_epochs=30",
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


def python(*args, cwd=None, check=True, executable=sys.executable, **environment):
    """Run Python in a new process, and show its output if it fails."""
    result = subprocess.run(
        [executable, *map(str, args)],
        cwd=cwd,
        env=os.environ | {key: str(value) for key, value in environment.items()},
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert not check or result.returncode == 0, result.stdout + result.stderr
    return result


def wait_for(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "The wait timed out."
        time.sleep(0.02)


def train(recipe, *overrides):
    from guess_solo.runs.compose import load_config
    from guess_solo.training.ensemble import pretrain

    return pretrain(load_config(recipe, overrides))


def build(recipe, *overrides):
    """A recipe's method for three classes, seeded, whose logged values end up in `.logged`."""
    from guess_solo.host.registry import method_class
    from guess_solo.runs.blocks import block_config
    from guess_solo.runs.compose import load_config

    cfg = load_config(recipe, overrides)
    torch.manual_seed(0)
    model = method_class(cfg.method)(block_config(cfg, 0, 3, cfg.optimizer.batch_size))
    model.logged = {}
    model.log = lambda name, value, **_: model.logged.update({name: value})
    model.log_dict = lambda values, **_: model.logged.update(values)
    return model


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


def logged(block_path, column):
    """A metric's values, over all starts of a block."""
    values = []
    for path in sorted(block_path.glob("logs/version_*/metrics.csv")):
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

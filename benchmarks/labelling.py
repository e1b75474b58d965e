"""`python -m benchmarks.labelling [RUN CLASSES]` measures the page of `guess-solo label`.

Alone, it times the server and the page on made-up images. With a run and a folder of classes, a
scripted user labels those images, and every click and key is counted.
"""

import argparse
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

from benchmarks.stored import make
from guess_solo.classify.app.labels_file import Entry
from guess_solo.classify.app.opening import open_session
from guess_solo.classify.app.session import Session
from guess_solo.classify.review.choosing import offer
from guess_solo.data.classes import Classes, labels_for

COLUMNS, CAPACITY, ROUND = 8, 32, 25
BUDGET, GOAL, MAX_ACTIONS = 200, 95, 700
Progress = Iterator[tuple[int, float]]
"""The actions so far, and the percentage of all images that then have the right class."""


class ScriptedUser:
    """Knows each image's class from its folder, and types each class's name once, in full."""

    def __init__(self, session: Session) -> None:
        self.session, self.actions = session, 0
        self.truth = np.array([Path(path).parent.name for path in session.collection.paths])

    def on_the_page(self) -> Progress:
        for section in self.session.grids.groups(COLUMNS).sections:
            [(name, count)] = Counter(self.truth[section.images].tolist()).most_common(1)
            if exceptions := len(section.images) - count:
                self.actions += exceptions + 2  # Select them, invert, and later move on.
            self._give([image for image in section.images if self.truth[image] == name], name)
        self.actions += 1
        for turn in range(MAX_ACTIONS):
            yield self.actions, self._share_right()
            grid = self.session.next(turn, CAPACITY)
            images = grid.sections[0].images
            if grid.proposal:
                wrong = [image for image in images if self.truth[image] != grid.proposal]
                self.actions += len(wrong)
                self.session.refuse(wrong, grid.proposal)
                self._give([image for image in images if image not in wrong], grid.proposal)
            for image in () if grid.proposal else images:
                self._give([image], self.truth[image], grid.kind == "checks")

    def one_by_one(self) -> Progress:
        """The images that `review` chooses, at one click each. The commands count for nothing."""
        names, labels = np.unique(self.truth, return_inverse=True)
        learner, known = self.session.learner, torch.full((len(labels),), -1)
        features, classes = learner.features(torch.arange(len(labels))), Classes.of(names.tolist())
        while True:
            draw = self.session.fit.draw
            chosen = offer(learner.head, features, known, classes, draw, ROUND, 0).chosen
            known[chosen] = torch.from_numpy(labels)[chosen]
            for image in chosen.tolist():
                self._give([image], self.truth[image])
            yield self.actions, self._share_right()

    def _give(self, images: list[int], name: str, are_checks: bool = False) -> None:
        is_new = name not in self.session.labelling.classes
        self.actions += len(name) + 2 if is_new else 1
        self.session.labelling.create(name)
        self.session.answer("label", dict.fromkeys(images, Entry()), str(name), are_checks)

    def _share_right(self) -> float:
        """By its label, or else by the classifier that `predict` would use."""
        fit, learner = self.session.fit, self.session.learner
        head = learner.head_for(fit).fit(learner.features(fit.labelled), fit.targets)
        chosen = head.predict(learner.features(torch.arange(len(self.truth))))
        chosen[fit.labelled] = fit.targets
        return 100 * float(np.mean(labels_for(chosen, fit.classes.names) == self.truth))


def effort(run: Path, images: Path) -> None:
    for way in (ScriptedUser.on_the_page, ScriptedUser.one_by_one):
        with tempfile.TemporaryDirectory() as name:
            user = ScriptedUser(open_session(run, [images], Path(name, "labels.csv"), []))
            within, needed = 0.0, None
            for actions, right in way(user):
                within = right if actions <= BUDGET else within
                needed = needed or (actions if right >= GOAL else None)
                if (needed and actions > BUDGET) or actions > MAX_ACTIONS:
                    break
        print(f"{way.__name__}: {within:.1f}% after {BUDGET} actions, and {GOAL}% after {needed}")


def latency(root: Path) -> None:
    """With the default's features."""
    make(root, 20_000, minutes=None, labels=500)
    session, seconds = open_session(root / "run", [root / "images"], root / "labels.csv", []), []
    grid = session.next(0, 1)
    for turn in range(1, 25):
        start, name = time.perf_counter(), grid.proposal or session.labelling.classes[0]
        session.answer("label", {grid.sections[0].images[0]: Entry()}, name, False)
        session.state()
        grid = session.next(turn, CAPACITY)
        seconds.append(time.perf_counter() - start)
    usual, longest = 1000 * statistics.median(seconds), 1000 * max(seconds)
    print(f"From an answer to the next grid: {usual:.0f} ms, and at most {longest:.0f}")


SCROLL = """async () => {
  const frames = [], element = document.getElementById("grid");
  element.scrollTop = element.scrollHeight / 2;
  for (let last = performance.now(), k = 0; k < 300; k++) {
    element.scrollTop += 12;
    const now = await new Promise(requestAnimationFrame);
    frames.push(now - last);
    last = now;
  }
  return frames;
}"""


def scrolling(root: Path) -> None:
    from playwright.sync_api import sync_playwright

    make(root, 200_000)
    command = [sys.executable, "-m", "guess_solo", "label", "run", "images", "--no-browser"]
    server = subprocess.Popen(command, cwd=root, stdout=subprocess.PIPE, text=True)
    try:
        with sync_playwright() as playwright:
            page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
            page.goto(next(iter(server.stdout or ())))
            page.wait_for_selector(".tile")
            page.keyboard.press("b")
            page.wait_for_selector("#grid.all")
            frames, tiles = page.evaluate(SCROLL), page.locator(".tile").count()
    finally:
        server.kill()
    usual, slow = np.percentile(frames, [50, 95])
    print(f"Scrolling: {usual:.0f} ms a frame, {slow:.0f} at the 95th percentile, {tiles} tiles")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.labelling")
    parser.add_argument("places", nargs="*", type=Path, metavar="RUN CLASSES")
    if places := parser.parse_args().places:
        return effort(*places)
    for measure in (latency, scrolling):
        with tempfile.TemporaryDirectory() as name:
            measure(Path(name))


if __name__ == "__main__":
    main()

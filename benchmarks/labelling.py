"""`python -m benchmarks.labelling [RUN CLASSES]` measures the page of `guess-solo label`.

Alone, it times the server and the page on made-up images. With a run and a folder of classes, a
scripted user labels those images, and every click and key is counted.
"""

import argparse
import itertools
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np

from benchmarks.stored import make_fitted
from guess_solo.classify.app.labels_file import Entry
from guess_solo.classify.app.opening import open_session
from guess_solo.classify.app.session import Session
from guess_solo.data.classes import labels_for

COLUMNS, CAPACITY, GRIDS_A_LOOK = 8, 32, 5


class ScriptedUser:
    """Does what the page says, and knows each image's class from its folder."""

    def __init__(self, session: Session) -> None:
        self.session, self.actions = session, Counter[str]()
        self.truth = np.array([Path(path).parent.name for path in session.collection.paths])
        self.intervals_held: list[bool] = []

    def until_told_to_stop(self) -> None:
        for section in self.session.grids.groups(COLUMNS).sections:
            [(name, _)] = Counter(self.truth[section.images].tolist()).most_common(1)
            for image in (image for image in section.images if self.truth[image] != name):
                self.actions["name"] += 1  # Select it, name it, and then the rest of its row.
                self._give([image], self.truth[image], "name")
            self._give(
                [image for image in section.images if self.truth[image] == name], name, "name"
            )
        self.actions["name"] += 1
        for turn in itertools.count():
            if (step := self.session.step().kind) == "stop":
                return
            grid = self.session.next(turn, CAPACITY)
            images = grid.sections[0].images
            if grid.proposal:
                wrong = [image for image in images if self.truth[image] != grid.proposal]
                self.actions[step] += len(wrong)
                self.session.refuse(wrong, grid.proposal)
                self._give([image for image in images if image not in wrong], grid.proposal, step)
            for image in () if grid.proposal else images:
                self._give([image], self.truth[image], step)
            if turn % GRIDS_A_LOOK == 0 and (error := self.session.standing()["error"]):
                rate = 100 * self.are_wrong()[self.session.fit.is_open.numpy()].mean()
                self.intervals_held.append(bool(error["low"] <= rate <= error["high"]))

    def are_wrong(self) -> np.ndarray:
        """By its label, or else by the classifier that `predict` would use."""
        fit, learner = self.session.fit, self.session.learner
        chosen = learner.all_answers(fit, learner.examples(fit)).chosen
        chosen[fit.labelled] = fit.targets
        return np.asarray(labels_for(chosen, fit.classes.names) != self.truth)

    def _give(self, images: list[int], name: str, step: str) -> None:
        is_new = name not in self.session.labelling.classes
        self.actions[step] += len(name) + 2 if is_new else 1
        if is_new:
            self.session.labelling.create(name)
        if images:
            self.session.answer("label", dict.fromkeys(images, Entry()), str(name))


def effort(run: Path, images: Path) -> None:
    with tempfile.TemporaryDirectory() as name:
        copy = shutil.copytree(run, Path(name, "run"), ignore=shutil.ignore_patterns("checks"))
        user = ScriptedUser(open_session(copy, [images], Path(name, "labels.csv"), []))
        user.until_told_to_stop()
        labels, wrong = len(user.session.fit.labelled), 100 * user.are_wrong().mean()
    held = user.intervals_held
    print(f"Told to stop after {user.actions.total()} actions: {dict(user.actions)}")
    print(f"{labels} of {len(user.truth)} images are labelled, and {wrong:.1f}% of all are wrong.")
    print(f"The error rate's interval held at {sum(held)} of {len(held)} looks.")


def latency(root: Path) -> None:
    """With the default's features."""
    make_fitted(root, 20_000, labels=500)
    session, seconds = open_session(root / "run", [root / "images"], root / "labels.csv", []), []
    grid = session.next(0, 1)
    for turn in range(1, 25):
        start, name = time.perf_counter(), grid.proposal or session.labelling.classes[0]
        session.answer("label", {grid.sections[0].images[0]: Entry()}, name)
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

    make_fitted(root, 200_000)
    command = [sys.executable, "-m", "guess_solo", "label", "run", "images", "--no-browser"]
    server = subprocess.Popen(command, cwd=root, stdout=subprocess.PIPE, text=True)
    try:
        with sync_playwright() as playwright:
            page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
            page.goto(next(iter(server.stdout or ())))
            page.wait_for_selector(".tile", timeout=0)
            page.wait_for_selector("#progress:empty", state="attached", timeout=0)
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

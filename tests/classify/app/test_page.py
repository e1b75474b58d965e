"""The page in a browser, with the real command behind it."""

import contextlib
import os
import re
import shutil
import signal
import statistics
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import guess_solo
from guess_solo.classify.app.labels_file import LabelsFile
from guess_solo.config.data import Reading
from tests.classify.app import browsers
from tests.helpers import wait_for
from tests.processes import Forked

HOSTILE = '<img src=x onerror="alert(1)">猫'


@pytest.fixture(params=["chromium", pytest.param("firefox", marks=pytest.mark.slow)])
def opened(request):
    """Opens a server's page in a new tab of the one profile."""
    with getattr(browsers, request.param)() as new_tab:

        def open_page(server):
            (tab := new_tab()).go(server.address)
            return tab.begin()

        yield open_page


@contextlib.contextmanager
def serving(run="run", *more):
    server = Forked(
        "-m", "guess_solo", "label", run, "photos", "--no-browser", *more, cwd=Path.cwd()
    )
    try:
        wait_for(lambda: "token=" in server.log.read_text() or server.poll() is not None)
        server.address = re.search(r"http://\S+", server.log.read_text())[0]
        yield server
    finally:
        server.wait(0)


def labels():
    entries = LabelsFile(Path("labels.csv").absolute(), Reading()).entries
    return {path: entry.label for path, entry in entries.items() if entry.label}


def truth(tab):
    """The class of the image in focus, as its path gives it."""
    tab.js("document.getElementById('large-path').replaceChildren()")
    tab.press("e")
    tab.shows("#large-path", "photos")
    tab.press("Escape")
    return Path(tab.text("#large-path")).parent.name


def test_a_click_on_the_enlarged_image_labels_it_and_shows_the_heat_map(project, opened):
    with serving("run", "--data=labels.csv") as server:
        tab = opened(server)
        tab.press("b")
        tab.press(" ", "n", *"cat", "Enter")
        tab.press("e")
        tab.shows("#large-labels", "Labelled cat")
        tab.press("ArrowRight")
        tab.shows("#large-labels", "No label")
        wait_for(lambda: tab.js("document.querySelector('#large img').complete"))
        tab.click("#large img")
        tab.shows("#large-labels", "Labelled cat")
        tab.shows("#heat[aria-pressed=true]")
        [clicked] = pd.read_csv("labels.csv").dropna(subset="point").itertuples()
        centre = np.divide(Image.open(clicked.path).size, 2)
        assert clicked.label == "cat" and len(labels()) == 2
        np.testing.assert_allclose(list(map(int, clicked.point.split())), centre, atol=1)


def test_the_keyboard_alone_leads_from_no_labels_to_a_classifier(project, opened):
    with serving("run", "--data=labels.csv") as server:
        tab, classes = opened(server), []
        while len(classes) < 3:
            if (name := truth(tab)) in classes:
                tab.press(str(classes.index(name) + 1))
            else:
                classes.append(name)
                tab.press("n", *name, "Enter")
        named = labels()
        assert len(named) > 9

        tab.press("Enter")
        tab.shows("h1", "Are these all blue?")
        tab.key("Enter")  # Too soon.
        shown = tab.count(".tile")
        tab.press(" ", "Enter")
        wait_for(lambda: len(labels()) == len(named) + shown - 1, 60)
        tab.shows("#step", "Judge the")
        tab.press("u")
        tab.shows("h1", "Undone")
        assert labels() == named
        tab.press("k")
        tab.shows("h1", "Random checks")
        name = truth(tab)
        tab.press("c", *name[:3], "Enter")
        wait_for(lambda: "true" in Path("labels.csv").read_text(), 60)
        assert all(Path(path).parent.name == name for path, name in labels().items())

        views = {"s": "Suspect labels", "d": "Copies", "o": "Outliers", "m": "More like this"}
        for key, title in (views | {"p": "Map", "Enter": "A region"}).items():
            tab.press(key)
            tab.shows("h1", title)
        tab.shows("#standing", "by 1 check")
        tab.press("f")
        tab.click("[data-kind=predictions]")
        tab.shows("#results", "predictions.csv")
        os.kill(server.pid, signal.SIGINT)
        assert "Classify your images" in server.output()
    result = guess_solo.load("run").predict("photos")
    assert result.vote.tolist() == [Path(path).parent.name for path in result.paths]


def test_answers_outlive_a_reload_a_second_tab_and_a_kill(project, opened):
    Path("labels.csv").write_text("path,label\nphotos/blue/0.png,blue\nphotos/red/0.png,red\n")
    with serving("run", "--data=labels.csv") as server:
        first, second = opened(server), opened(server)
        first.press("b"), second.press("b")
        first.press("ArrowRight", "1")
        second.press(*["ArrowRight"] * 3, " ", "n")
        second.type(HOSTILE)
        second.press("Enter")
        first.shows(".class:last-child .name", HOSTILE)
        wait_for(lambda: sorted(labels().values()) == [HOSTILE, "blue", "blue", "red"], 60)

        first.go("about:blank"), first.go(server.address)
        first.begin().press("r", "b")
        first.js("document.getElementById('grid').scrollTo(0, 1e6)")
        first.shows("[data-image='120']")
        assert not first.count("[data-image='0']")
        first.click("[title=red]")  # The image in focus is off the screen.
        first.press()
        assert len(saved := labels()) == 4 and list(saved.values()).count("red") == 1

        server.process.kill()
        second.shows("#fault", "The server is gone")
        second.press("2")
        second.shows("#saved", "Not saved")
    assert labels() == saved

    Path("labels.csv").write_text("path,label\nphotos/blue/0.png,blue\n")
    with serving("run", "--data=labels.csv") as server:
        (tab := opened(server)).shows("#notices", "2 of your answers")
        assert len(labels()) == 1
        tab.click("[name=restore]")
        wait_for(lambda: len(labels()) == 3, 60)


def test_a_new_run_is_adapted_first(project, networks):
    name, file = networks["student"].split("=")
    keys = f"backbone.name={name}", f"backbone.weights={file}", "augmentations.0.crop_size=32"
    with serving("new", *keys) as server:
        wait_for(lambda: "is saved in" in server.log.read_text())
        assert (
            Path("new/labels.csv").exists()
            and guess_solo.load("new").embed("photos").paths.size == 121
        )


def test_a_selection_a_row_and_a_view_do_what_they_seem_to(project):
    with browsers.chromium() as new_tab, serving("run", "--data=labels.csv") as server:
        (tab := new_tab()).go(server.address)
        tab.begin().press(" ", "n", *"odd", "Enter")
        wait_for(lambda: list(labels().values()) == ["odd"], 60)
        tab.press("n", *"usual", "Enter")
        wait_for(lambda: "usual" in labels().values(), 60)
        assert list(labels().values()).count("odd") == 1

        tab.press("b")
        tab.page.select_option("[name=state]", "unlabelled")
        tab.press()
        before = len(labels())
        tab.click("#tile-0"), tab.click("#tile-1"), tab.press("x")
        tab.click("#tile-2"), tab.press("1")
        assert tab.count(".tile.excluded") == 2 and len(labels()) == before + 1

        tab.click("[aria-label='More for odd']"), tab.type(" "), tab.key("Enter")
        tab.shows("#remove[open]", "its 2 label(s)")
        tab.key("Enter")
        tab.press("k"), tab.press("1"), tab.press("u")
        assert tab.js("grid.focus") == 0
        tab.press("d"), tab.press("ArrowRight", "1"), tab.press("w")
        assert tab.count(".tile.excluded") == 1 and len(labels()) == before + 3
        tab.page.reload()
        tab.begin().shows("h1", "Copies")

        os.kill(server.pid, signal.SIGSTOP)
        tab.shows("#fault", "does not answer")
        os.kill(server.pid, signal.SIGCONT)
        os.kill(server.pid, signal.SIGHUP)
        server.output()
    assert guess_solo.load("run").predict("photos").classes.tolist() == ["odd", "usual"]


@pytest.mark.slow
def test_a_user_who_does_what_the_page_says_is_told_to_stop(project):
    """`LABELLING_RUN` and `LABELLING_IMAGES` may name an adapted run and a folder of classes."""
    if run := os.environ.get("LABELLING_RUN"):
        shutil.rmtree("run"), shutil.rmtree("photos")
        shutil.copytree(run, "run", ignore=shutil.ignore_patterns("checks"))
        shutil.copytree(os.environ["LABELLING_IMAGES"], "photos")
    with browsers.chromium() as new_tab, serving("run", "--data=labels.csv") as server:
        (tab := new_tab()).go(server.address)
        tab.begin().shows("#progress:empty")
        classes, actions = [], 0

        def shown():
            paths = "Promise.all(grid.images.map((k) => request(`details/${k}`)))"
            return [Path(details["path"]).parent.name for details in tab.js(paths)]

        def give(name):
            keys = (
                [str((classes.index(name) + 1) % 10)] if name in classes else ["n", *name, "Enter"]
            )
            classes.extend({name} - set(classes))
            for key in keys:
                tab.key(key)
            wait_for(
                lambda: tab.js("!unsaved && !isLoading") and tab.count(".class") == len(classes)
            )
            return len(keys)

        names = shown()
        for first, count in tab.js("grid.places.map((p) => [p.first, p.section.images.length])"):
            usual = statistics.mode(names[first : first + count])
            for index in (k for k in range(first, first + count) if names[k] != usual):
                tab.js(f"grid.moveTo({index})"), tab.key(" ")
                actions += 1 + give(names[index])
            tab.js(f"grid.moveTo({first})")
            actions += give(usual)
        tab.press("Enter")

        while tab.shows("#go-on:enabled") or tab.js("grid.kind") != "done":
            names, proposal, number = shown(), tab.js("grid.proposal"), tab.js("opened")
            for index in (k for k, name in enumerate(names) if proposal not in ("", name)):
                tab.click(f"#tile-{index}")
                actions += 1
            if proposal:
                tab.press("Enter")
            actions += 1 if proposal else sum(map(give, names))
            wait_for(lambda number=number: tab.js("opened") > number)
        assert tab.text("#step").startswith("You can stop")
        tab.press("Enter"), tab.click("[data-kind=predictions]")
        tab.shows("#results", "Wrote")
    answers = pd.read_csv("run/results/predictions.csv")
    wrong = (answers.vote != [Path(path).parent.name for path in answers.path]).mean()
    print(f"{actions} actions, {len(labels())} labels, and {wrong:.1%} of {len(answers)} wrong")
    assert wrong <= 0.05

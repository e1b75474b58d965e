"""The page in a browser, with the real command behind it."""

import contextlib
import os
import re
import shutil
import signal
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

import guess_solo
from guess_solo.app.sheet import Sheet
from tests.helpers import wait_for
from tests.processes import Forked

HOSTILE = '<img src=x onerror="alert(1)">猫'
expect.set_options(timeout=60_000)


@pytest.fixture(params=["chromium", pytest.param("firefox", marks=pytest.mark.slow)])
def profile(request, tmp_path):
    """One browser profile for all sittings. Its pages must raise no error and load nothing else."""
    if not (program := shutil.which(request.param)):
        pytest.skip(f"{request.param} is not on PATH")
    channel, faults = {"firefox": "moz-firefox"}.get(request.param), []
    with sync_playwright() as playwright:
        browser = getattr(playwright, request.param).launch_persistent_context(
            tmp_path / "profile",
            executable_path=program,
            channel=channel,
            viewport={"width": 1200, "height": 800},
        )
        browser.on("weberror", lambda error: faults.append(error.error))
        browser.on(
            "request",
            lambda r: r.url.startswith(("http://127.0.0.1:", "data:")) or faults.append(r),
        )
        yield browser
        browser.close()
    assert not faults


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


def opened(profile, server):
    (page := profile.new_page()).goto(server.address)
    page.wait_for_selector(".tile img")
    return page


def labels():
    entries = Sheet(Path("labels.csv").absolute()).entries
    return {path: entry.label for path, entry in entries.items() if entry.label}


def truth(page):
    """The class of the image in focus, as its path gives it."""
    page.keyboard.press("e")
    expect(page.locator("#large-path")).to_contain_text("photos")
    name = Path(page.inner_text("#large-path")).parent.name
    page.evaluate("document.getElementById('large-path').textContent = ''")
    page.keyboard.press("Escape")
    return name


def press(page, *keys):
    """And wait until that is saved and shown."""
    for key in keys:
        page.keyboard.press(key)
    pause = "await new Promise((go) => setTimeout(go, 30))"
    page.evaluate(f"async () => {{ do {pause}; while (unsaved || isLoading) }}")


def test_the_keyboard_alone_leads_from_no_labels_to_a_classifier(project, profile):
    with serving("run", "--data=labels.csv") as server:
        page, classes = opened(profile, server), []
        while len(classes) < 3:
            if (name := truth(page)) in classes:
                press(page, str(classes.index(name) + 1))
            else:
                classes.append(name)
                press(page, "n", *name, "Enter")
        named = labels()
        assert len(named) > 9

        press(page, "Enter")
        expect(page.locator("h1")).to_have_text("Are these all blue?")
        shown = page.locator(".tile").count()
        press(page, " ", "Enter")
        assert len(labels()) == len(named) + shown - 1
        press(page, "u")
        assert labels() == named
        press(page, "l", "Enter")
        press(page, "c", *"gre")
        expect(page.locator("#matches button").first).to_have_text("green")
        press(page, "Escape")
        assert all(Path(path).parent.name == name for path, name in labels().items())

        for key, title in [
            ("s", "Suspect labels"),
            ("d", "Copies"),
            ("o", "Outliers"),
            ("m", "More like this one"),
            ("p", "Map"),
            ("Enter", "A region of the map"),
        ]:
            press(page, key)
            expect(page.locator("h1")).to_have_text(title)
        expect(page.locator("#standing")).to_contain_text("Wrong among the rest")
        press(page, "f", "Enter")
        expect(page.locator("#results")).to_contain_text("predictions.csv")
        os.kill(server.pid, signal.SIGINT)
        assert "Classify your images" in server.output()
    result = guess_solo.load("run").predict("photos")
    assert result.vote.tolist() == [Path(path).parent.name for path in result.paths]


def test_answers_outlive_a_reload_a_second_tab_and_a_kill(project, profile):
    Path("labels.csv").write_text("path,label\nphotos/blue/0.png,blue\nphotos/red/0.png,red\n")
    with serving("run", "--data=labels.csv") as server:
        first, second = opened(profile, server), opened(profile, server)
        press(first, "b"), press(second, "b")
        press(first, "ArrowRight", "1")
        press(second, *["ArrowRight"] * 3, " ", "n")
        second.keyboard.insert_text(HOSTILE)
        press(second, "Enter")
        expect(first.locator(".class .name").last).to_have_text(HOSTILE)
        assert sorted(labels().values()) == [HOSTILE, "blue", "blue", "red"]

        first.reload()
        first.wait_for_selector(".tile img")
        press(first, "r", "b")
        first.locator("#grid").evaluate("grid => grid.scrollTo(0, 1e6)")
        expect(first.locator("[data-image='120']")).to_be_visible()
        assert not first.locator("[data-image='0']").count()
        first.get_by_title("red").click()  # The image in focus is off the screen.
        press(first)
        assert len(saved := labels()) == 4 and list(saved.values()).count("red") == 1

        server.process.kill()
        expect(second.locator("#fault")).to_contain_text("The server is gone")
        press(second, "2")
        expect(second.locator("#saved")).to_have_text("Not saved")
    assert labels() == saved

    Path("labels.csv").write_text("path,label\nphotos/blue/0.png,blue\n")
    with serving("run", "--data=labels.csv") as server:
        page = opened(profile, server)
        expect(page.locator("#standing")).to_contain_text("1 of 121")
        assert len(labels()) == 1


def test_a_new_run_is_adapted_first(project, networks):
    name, file = networks["student"].split("=")
    keys = f"backbone.name={name}", f"backbone.weights={file}", "augmentations.0.crop_size=32"
    with serving("new", *keys):
        assert (
            Path("new/labels.csv").exists()
            and guess_solo.load("new").embed("photos").paths.size == 121
        )

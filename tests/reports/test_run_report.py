import shutil

import pytest

from guess_solo.cli import main
from tests.helpers import BASELINES, in_chromium, stopped_after_a_save, train


def test_the_page_in_chromium(tiny, images, tmp_path):
    folder = shutil.copytree(images / "train", tmp_path / "train")
    (folder / "red").rename(folder / r"<b>$\x{")
    own = [f"data.train_path={folder}", "data.val_path=null", "data.val_fraction=0.25"]
    run = train("guess_cpu", *tiny, *own, "name=<i>run").path
    assert main(["report", str(run)]) == 0
    with in_chromium(run / "report.html") as page:
        assert page.locator("h1").inner_text() == "<i>run: guess"
        assert page.locator("b, i, script").count() == 0
        assert {
            *("Loss", "Online probe, top-1 (%)", "Size of T", "Effective rank", "Views"),
            *("Autoencoder's pretraining", "Reconstructions", "C beside its target T"),
            *("Nearest neighbours", "Map of the features"),
        } < set(page.locator("figcaption").all_inner_texts())


@pytest.mark.parametrize("method", ["swav", "barlow_twins_gaussian", "guess_e"])
def test_an_unfinished_run_of_any_method_without_labels(tiny, images, tmp_path, method):
    flat = [f"data.train_path={images / 'train/red'}", "data.val_path=null"]
    with stopped_after_a_save():
        train("guess_cpu", *tiny, *flat, f"method={method}", *BASELINES.get(method, []))
    assert main(["report", str(tmp_path / "run")]) == 0
    page = (tmp_path / "run/report.html").read_text()
    assert f"after {0 if method == 'guess_e' else 1} of 2 epochs" in page
    assert "is not finished" in page and "Map of the features" in page
    assert ("beside its target" in page) == (method != "swav")

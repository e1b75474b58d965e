"""Results of a user's earlier code are not passed off as those of their latest."""

import sys

import pytest

from guess_solo.cli import main
from guess_solo.errors import InputError
from guess_solo.experiments import local
from guess_solo.methods.digest import code_digest
from guess_solo.training.configuring import load_config
from tests.helpers import plan_of, results, train, write_images
from tests.processes import Forked

FILES = {
    "mine.py": '''
from guess_solo.methods import Method
from my_helpers import penalty

WEIGHT = 1.0
EPOCHS = 3
TERMS = {}
TERMS.update(a=1)


class Mine(Method):
    """A loss."""

    def loss(self, step):
        import my_late

        z = step.projections[0]  # The first view
        return WEIGHT * penalty(z) + my_late.SHIFT * TERMS["a"]

    def other(self, penalty):
        return penalty


if __name__ == "__main__":
    z = print("training for", EPOCHS)
''',
    "my_helpers.py": "def penalty(z):\n    return z.square().mean()\ndef idle():\n    return 1\n",
    "my_late.py": "SHIFT = 0\n",
}


@pytest.fixture
def edit(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def write(old="", new=""):
        assert not old or old in "".join(FILES.values())
        for name, text in FILES.items():
            sys.modules.pop(name.removesuffix(".py"), None)
            (tmp_path / name).write_text(text.replace(old, new))

    write()
    yield write
    write()


@pytest.mark.parametrize(
    ("old", "new", "counts"),
    [
        ("projections[0]", "projections[1]", True),
        ("WEIGHT = 1.0", "WEIGHT = 2.0", True),
        ("square()", "abs()", True),
        ("SHIFT = 0", "SHIFT = 1", True),
        ("a=1", "a=2", True),
        ("A loss.", "My loss.", False),
        ("  # The first view", "\n", False),
        ("EPOCHS = 3", "EPOCHS = 4", False),
        ("training for", "epochs:", False),
        ("return 1", "return 2", False),
    ],
)
def test_only_what_the_class_uses_counts(edit, old, new, counts):
    cfg = load_config("barlow_twins_cpu", ["method=mine:Mine"])
    before = code_digest(cfg)
    edit(old, new)
    assert (code_digest(cfg) != before) == counts


def test_a_run_does_not_continue_under_other_code(edit, tiny):
    run = train("barlow_twins_cpu", *tiny, "method=mine:Mine")
    edit("square()", "abs()")
    with pytest.raises(InputError, match=r"mine:Mine has been edited.*code\.txt"):
        train("barlow_twins_cpu", *tiny, "method=mine:Mine")
    run.code_path.unlink()
    assert train("barlow_twins_cpu", *tiny, "method=mine:Mine") == run


def test_an_experiment_trains_again_and_scores_changed_images_again(
    edit, tmp_path, capsys, monkeypatch
):
    monkeypatch.setattr(local, "start", lambda c, log, env: Forked(*c[1:], log=log, cwd=tmp_path))
    write_images(tmp_path / "set/train", per_class=22)
    write_images(tmp_path / "set/test", per_class=2, seed=1)
    (tmp_path / "recipe.yaml").write_text("defaults: [barlow_twins, _self_]\nmethod: mine:Mine\n")
    (tmp_path / "table.yaml").write_text(
        "title: Mine\nparts: [{datasets: [digits], epochs: [1], rows: {A: {recipe: recipe.yaml}}}]"
    )
    words = ["table.yaml", "--scale=smoke", "--datasets=set", "--out=out", "--image-size=8"]
    words += ["evaluation.probe_epochs=20"]
    assert main(["reproduce", *words]) == 0 and not plan_of(*words).pending()

    edit("square()", "abs()")
    assert len(plan_of(*words).pending()) == 1
    assert main(["reproduce", *words, "--report-only"]) == 0 and not results(tmp_path / "out")
    assert "Your code has been edited" in capsys.readouterr().err

    edit()
    assert main(["reproduce", *words]) == 0 and results(tmp_path / "out")[1]["value"] == "100.0"
    for file in (tmp_path / "set/test/red").iterdir():
        file.rename(tmp_path / f"set/test/blue/red-{file.name}")
    assert main(["reproduce", *words]) == 0 and float(results(tmp_path / "out")[1]["value"]) < 70

"""The package as users get it. Its dependencies are borrowed from the running environment."""

import hashlib
import json
import subprocess
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest

from guess_solo.runs.folder import Run
from tests.helpers import ROOT, assert_learnt, python

pytestmark = pytest.mark.slow


@pytest.fixture
def clone(tmp_path):
    """The last commit, without anything that a build left behind."""
    subprocess.run(["git", "clone", "--quiet", ROOT, tmp_path / "clone"], check=True)
    return tmp_path / "clone"


def install_and_train(source, tiny, tmp_path):
    home = tmp_path / "venv"
    venv.create(home, with_pip=True)
    run = {"executable": home / "bin/python", "cwd": tmp_path, "PYTHONPATH": ""}
    python("-m", "pip", "install", "--no-deps", source, **run)
    [packages] = home.glob("lib/*/site-packages")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))

    script = "import guess_solo.methods, solo; print(solo.__file__)"
    assert Path(python("-c", script, **run).stdout).is_relative_to(packages / "guess_solo")
    command = home / "bin/guess-solo"
    two_ranks = ["devices=2", "optimizer.batch_size=8"]
    python(command, "pretrain", "--config", "guess_cpu.yaml", *tiny, *two_ranks, **run)
    python(command, "evaluate", "run", **run)
    assert (tmp_path / "run/evaluation.json").exists()
    assert_learnt(Run(tmp_path / "run"))


def test_a_wheel_built_from_the_sdist(clone, tiny, tmp_path):
    python("-m", "build", "--outdir", tmp_path / "dist", clone, cwd=tmp_path)
    [wheel] = (tmp_path / "dist").glob("*.whl")
    carried = zipfile.ZipFile(wheel).read("guess_solo/solo/solo_learn-1.0.2-py3-none-any.whl")
    assert hashlib.sha256(carried).hexdigest() in (ROOT / "hatch_build.py").read_text()
    assert any(name.endswith("licenses/LICENSE") for name in zipfile.ZipFile(wheel).namelist())
    install_and_train(wheel, tiny, tmp_path)


def test_a_git_url(clone, tiny, tmp_path):
    install_and_train(f"git+{clone.as_uri()}", tiny, tmp_path)


def test_the_demo_beats_its_untrained_backbone(tmp_path):
    python("-m", "guess_solo", "pretrain", "--config", "demo.yaml", cwd=tmp_path)
    python("-m", "guess_solo", "evaluate", "trained_models/demo", "--untrained", cwd=tmp_path)
    report = json.loads((tmp_path / "trained_models/demo/evaluation.json").read_text())
    assert len(report["linear"]["blocks"]) == 3
    assert report["linear"]["vote"] > report["untrained"]["linear"]["vote"]

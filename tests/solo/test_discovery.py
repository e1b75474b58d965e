import zipfile

import pytest

from guess_solo.solo.discovery import RELEASE
from tests.helpers import python

WHERE = "import gc; gc.disable(); import guess_solo.methods, solo; print(solo.__file__)"


def test_the_release_serves_when_nothing_else_does(tmp_path):
    (tmp_path / "solo").mkdir()  # Some other folder of that name.
    script = (
        f"{WHERE}; import importlib.util as u;"
        "assert '.whl' not in str(u.find_spec('tests')) and not u.find_spec('pl_bolts')"
    )
    assert RELEASE.name in python("-c", script, cwd=tmp_path, PYTHONPATH="").stdout


def test_an_installed_release_wins(tmp_path):
    zipfile.ZipFile(RELEASE).extractall(tmp_path)
    assert python("-c", WHERE, cwd=tmp_path).stdout.startswith(str(tmp_path))


@pytest.mark.upstream
def test_an_importable_main_wins(solo_learn):
    assert python("-c", WHERE, PYTHONPATH=solo_learn).stdout.startswith(str(solo_learn))


def test_other_hydra_applications_are_left_alone(tmp_path):
    script = (
        "import hydra, sys; hydra.initialize(None, version_base=None); hydra.compose();"
        "print('hydra_plugins.guess_solo_plugin' in sys.modules, 'guess_solo' in sys.modules)"
    )
    (tmp_path / "app.py").write_text(script)
    assert python("app.py", cwd=tmp_path).stdout.split() == ["True", "False"]

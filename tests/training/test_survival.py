import concurrent.futures
import resource
import shutil
import signal
from functools import partial

import pytest
from PIL import Image
from torch.utils.data import DataLoader

from guess_solo.errors import InputError
from guess_solo.runs import folder
from guess_solo.runs.folder import Run, read_curve
from guess_solo.training import feeding
from guess_solo.training.saving import BlockCheckpointer
from tests.helpers import same, stopped_after_a_save, train, weights, write_images
from tests.killing import train_until_killed
from tests.processes import CONTEXT, Forked

# A block saves twice in the autoencoder's phase and then twice in its own.
LONGER = [
    "ensemble.size=2",
    "method_kwargs.ae_pretrain_epochs=2",
    "method_kwargs.autoencoder=variational",
]


def test_a_run_that_is_killed_again_and_again_ends_like_an_unbroken_one(tiny, tmp_path):
    unbroken, run = train("guess_cpu", *tiny, *LONGER, "name=unbroken"), Run(tmp_path / "run")
    kills = [("write", 1), ("autoencoder step", 5), ("step", 5), ("write", 1), ("block", 2)]
    for moment, count in [*kills, ("write", 3)]:
        process = Forked(train_until_killed, [*tiny, *LONGER], moment, count)
        assert process.wait() == -signal.SIGKILL
    assert run.is_finished(0) and not run.is_finished(1)

    train("guess_cpu", *tiny, *LONGER)
    for block in range(2):
        assert same(weights(run.checkpoint_path(block)), weights(unbroken.checkpoint_path(block)))
        curves = [read_curve(r.block_path(block), "train_ssl_loss_epoch") for r in (run, unbroken)]
        assert curves[0] == curves[1]
    assert not list(run.path.rglob("*.partial"))


def test_a_run_with_max_steps_resumes(tiny):
    options = [*tiny, "max_epochs=9", "max_steps=8"]
    unbroken = train("barlow_twins_cpu", *options, "name=unbroken")
    with stopped_after_a_save():
        train("barlow_twins_cpu", *options)
    run = train("barlow_twins_cpu", *options)
    assert run.is_finished(0)
    assert same(weights(run.checkpoint_path(0)), weights(unbroken.checkpoint_path(0)))


def test_a_full_disk_keeps_the_last_checkpoint(tiny, tmp_path, monkeypatch):
    save, limits = BlockCheckpointer.save, resource.getrlimit(resource.RLIMIT_FSIZE)

    def fill_after_the_first(self, trainer):
        if self.path.exists():
            resource.setrlimit(resource.RLIMIT_FSIZE, (5000, limits[1]))
        try:
            save(self, trainer)
            concurrent.futures.wait([trainer.strategy.checkpoint_io.writing])
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    with monkeypatch.context() as patch, pytest.raises(OSError, match=r"Cannot write .*last\.ckpt"):
        patch.setattr(BlockCheckpointer, "save", fill_after_the_first)
        train("barlow_twins_cpu", *tiny)
    assert Run(tmp_path / "run").is_started() and not list(tmp_path.rglob("*.partial"))
    runs = train("barlow_twins_cpu", *tiny), train("barlow_twins_cpu", *tiny, "name=unbroken")
    assert same(*(weights(run.checkpoint_path(0)) for run in runs))


def test_a_second_writer_is_refused(tiny, monkeypatch):
    monkeypatch.setattr(folder, "LOCK_SECONDS", 0)
    refusals = []

    def start_another(*_):
        with pytest.raises(InputError, match="Another process is training") as refusal:
            train("barlow_twins_cpu", *tiny)
        refusals.append(refusal)

    monkeypatch.setattr(BlockCheckpointer, "save", start_another)
    train("barlow_twins_cpu", *tiny, "max_epochs=1")
    assert len(refusals) == 1


def test_changed_images_are_refused_and_touched_ones_are_not(tiny, images, tmp_path):
    root = shutil.copytree(images / "train", tmp_path / "train")
    options = [*tiny, f"data.train_path={root}", "max_epochs=1"]
    train("barlow_twins_cpu", *options)
    (root / "red/1.png").touch()
    (root / ".DS_Store").touch()
    assert train("barlow_twins_cpu", *options, "ensemble.size=2").is_finished(1)

    (root / "red/0.png").rename(root / "new.png")
    shutil.copy(root / "red/1.png", root / "blue/1.png")
    changes = "1 added: new.png; 1 removed: red/0.png; 1 edited: blue/1.png"
    with pytest.raises(InputError, match=changes):
        train("barlow_twins_cpu", *options, "ensemble.size=3")


def test_mixed_pictures_from_a_csv_train_alike_in_workers_that_unpickle_them(
    tiny, tmp_path, monkeypatch
):
    write_images(tmp_path / "own", per_class=6, size=(140, 150))
    Image.new("CMYK", (50, 300)).save(tmp_path / "own/tall.jpg")
    (tmp_path / "own/broken.jpg").touch()
    files = sorted(tmp_path.glob("own/**/*.*"))
    rows = (f"{file},{file.parent.name if file.stem in '01' else ''}" for file in files)
    (tmp_path / "own.csv").write_text("\n".join(["path,label", *rows]))
    options = [
        *tiny,
        f"data.train_path={tmp_path / 'own.csv'}",
        "data.val_path=null",
        "max_epochs=1",
    ]

    loader = partial(DataLoader, multiprocessing_context=CONTEXT)
    here = train("barlow_twins_cpu", *options)
    monkeypatch.setattr(feeding, "DataLoader", loader)
    there = train("barlow_twins_cpu", *options, "name=workers", "data.num_workers=1")
    assert same(weights(here.checkpoint_path(0)), weights(there.checkpoint_path(0)))

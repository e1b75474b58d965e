import itertools
import os
import threading
from types import SimpleNamespace

import pytest

from guess_solo.runs.checkpoints import read_checkpoint
from guess_solo.runs.folder import Run, read_curve
from guess_solo.training import saving, timetables, trainer
from guess_solo.training.configuring import load_config
from guess_solo.training.monitors import Geometry, Validation
from guess_solo.training.timetables import Timetables, count_chores
from tests.helpers import same, stopped_after_a_save, train, weights
from tests.processes import on_two_ranks

BY_THE_CLOCK = ["checkpoint.frequency=null", "check_val_every_n_epoch=null"]


@pytest.mark.parametrize("epoch", [1.3, 4, 29, 44, 46, 61, 100, 130, 900])
def test_a_kill_loses_two_minutes_or_an_epoch(epoch):
    timetable = Timetables.of(load_config("guess")).checkpoint
    timetable.background_seconds = 2.3
    count_chores(timetable, 1, epoch, 0)
    saves = [epoch]
    for done in range(2, 300):
        if timetable.is_due(done, now := done * epoch):
            timetable.note(now, now)
            saves.append(now)
    gaps = [later - earlier for earlier, later in itertools.pairwise(saves)]
    assert min(gaps) > 44 and max(gaps) <= max(90, epoch)


@pytest.mark.parametrize(("epochs", "epoch"), [(100, 1.3), (1000, 1.3), (1000, 4), (50, 61)])
def test_the_chores_take_under_three_percent(epochs, epoch):
    chores = zip(Timetables.of(load_config("guess")), [0.3, 0.2, 0.45], strict=True)
    spent = [
        seconds * count_chores(timetable, epochs, epoch, seconds) for timetable, seconds in chores
    ]
    assert min(spent) > 0 and sum(spent) < 0.03 * epochs * epoch


@pytest.mark.parametrize(("write", "count"), [(0.02, 21), (0.2, 6), (2, 4)])
def test_a_cheap_checkpoint_is_saved_sooner(write, count):
    timetable = Timetables.of(load_config("guess")).checkpoint
    timetable.background_seconds = write
    assert count_chores(timetable, epochs=100, epoch_seconds=2, seconds=0.025) == count


def use_a_false_clock(patch, a_step=10):
    """A step takes `a_step` seconds, a validation 0.6 and the monitors 0.5. Returns the saves."""
    now, saves = [0.0], []

    def slowed(owner, name, seconds, notes=None):
        original = getattr(owner, name)

        def slower(self, first, *rest):
            now[0] += seconds
            if notes is not None:
                notes.append((first.global_step, first.current_epoch + 1))
            return original(self, first, *rest)

        patch(owner, name, slower)

    patch(timetables, "time", SimpleNamespace(monotonic=lambda: now[0]))
    patch(timetables, "CHECKPOINT_SHARE", 0)
    slowed(trainer.EpochSummary, "on_train_batch_end", a_step)
    slowed(Validation, "on_validation_end", 0.6)
    slowed(Geometry, "_measure", 0.5)
    slowed(saving.BlockCheckpointer, "save", 0, saves)
    return saves


def epochs_of(run, metric):
    return list(read_curve(run.block_path(0), metric))


def test_the_defaults_go_by_the_clock_and_change_no_weight(tiny, monkeypatch, caplog):
    every = train("barlow_twins_cpu", *tiny, "max_epochs=10", "name=every")
    saves = use_a_false_clock(monkeypatch.setattr, a_step=9)
    caplog.set_level("INFO", "guess_solo")
    caplog.clear()
    run = train("barlow_twins_cpu", *tiny, "max_epochs=10", *BY_THE_CLOCK)
    assert [epoch for _, epoch in saves] == [1, 4, 7, 10]
    assert epochs_of(run, "val_acc1") == [1, 6, 8, 10]
    assert epochs_of(run, "train_effective_rank") == [1, 9, 10]
    assert epochs_of(run, "train_ssl_loss_epoch") == list(range(1, 11))
    assert caplog.text.count("online probe") == 4
    assert same(weights(run.checkpoint_path(0)), weights(every.checkpoint_path(0)))


@pytest.mark.parametrize(
    ("keys", "saved", "scored"),
    [
        (["checkpoint.frequency=2", "check_val_every_n_epoch=3"], [2, 4, 5], [3]),
        ([*BY_THE_CLOCK, "checkpoint.keep_prev=true"], [1, 2, 3, 4, 5], [1, 5]),
        ([*BY_THE_CLOCK, "max_steps=11"], [1, 4], [1, 3]),
    ],
)
def test_a_users_keys_keep_their_meaning(tiny, monkeypatch, keys, saved, scored):
    saves = use_a_false_clock(monkeypatch.setattr, a_step=1)
    run = train("barlow_twins_cpu", *tiny, "max_epochs=5", *keys)
    assert [epoch for _, epoch in saves] == saved and epochs_of(run, "val_acc1") == scored


@pytest.mark.parametrize("stop_at", [2, 4])
def test_both_phases_resume_exactly_from_a_save_by_the_clock(tiny, monkeypatch, stop_at):
    options = [*tiny, *BY_THE_CLOCK, "max_epochs=8", "method_kwargs.ae_pretrain_epochs=6"]
    unbroken, ticks = train("guess_cpu", *options, "name=unbroken"), itertools.count(step=18)
    monkeypatch.setattr(timetables, "time", SimpleNamespace(monotonic=lambda: next(ticks)))
    monkeypatch.setattr(timetables, "CHECKPOINT_SHARE", 0)
    with stopped_after_a_save(stop_at), pytest.MonkeyPatch.context() as patch:
        patch.setattr(timetables, "UNSAVED_SECONDS", 90)
        train("guess_cpu", *options)
    run = Run.of(load_config("guess_cpu", options))
    progress = read_checkpoint(run.checkpoint_path(0))["callbacks"]["AutoencoderPretraining"]
    assert progress["epochs_done"] > 2 and progress["finished"] == (stop_at == 4)
    train("guess_cpu", *options)
    assert same(weights(run.checkpoint_path(0)), weights(unbroken.checkpoint_path(0)))


def train_at_this_ranks_pace(options):
    saves = use_a_false_clock(setattr, a_step=9 if os.environ["RANK"] == "1" else 0)
    train("barlow_twins_cpu", *options)
    assert [epoch for _, epoch in saves] == [1, 4, 7, 8]


def test_ranks_whose_clocks_differ_decide_alike(tiny, tmp_path):
    keys = [*BY_THE_CLOCK, "devices=2", "optimizer.batch_size=8", "max_epochs=8"]
    on_two_ranks(train_at_this_ranks_pace, [*tiny, *keys])
    assert epochs_of(Run(tmp_path / "run"), "val_acc1") == [1, 6, 8]


def test_training_goes_on_during_a_write_and_does_not_change_it(tiny, monkeypatch):
    options = [*tiny, "max_epochs=3", "checkpoint.frequency=2"]
    kept = train("barlow_twins_cpu", *options, "name=kept", "checkpoint.keep_prev=true")
    has_stepped, written = threading.Event(), []
    write, end = saving.write_plain, trainer.EpochSummary.on_train_batch_end

    def late_write(checkpoint, path):
        assert has_stepped.wait(60)
        written.append(checkpoint["state_dict"])
        write(checkpoint, path)

    def note_the_step(self, own_trainer, *args):
        end(self, own_trainer, *args)
        if own_trainer.global_step == 8:
            has_stepped.set()

    monkeypatch.setattr(saving, "write_plain", late_write)
    monkeypatch.setattr(trainer.EpochSummary, "on_train_batch_end", note_the_step)
    train("barlow_twins_cpu", *options)
    assert same(written[0], weights(kept.block_path(0) / "epoch-1.ckpt"))

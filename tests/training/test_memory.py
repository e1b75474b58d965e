import pytest
import torch

from guess_solo.errors import InputError
from guess_solo.methods import Guess
from guess_solo.runs.folder import Run
from guess_solo.training import block
from tests.helpers import same, train, weights


def with_memory_for(images, monkeypatch):
    loss = Guess.loss

    def limited(self, step):
        if len(step.indices) > images:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return loss(self, step)

    monkeypatch.setattr(Guess, "loss", limited)


def test_a_main_phase_that_will_not_fit_is_refused_before_pretraining(tiny, tmp_path, monkeypatch):
    with_memory_for(5, monkeypatch)
    with pytest.raises(InputError, match=r"batch_size=4 fits, .* on 4 devices"):
        train("guess_cpu", *tiny)
    assert not Run(tmp_path / "run").is_started()
    assert train("guess_cpu", *tiny, "optimizer.batch_size=4").is_finished(0)


def test_nothing_may_fit(tiny, monkeypatch):
    with_memory_for(1, monkeypatch)
    with pytest.raises(InputError, match="Not even two"):
        train("guess_cpu", *tiny)


def test_the_trial_changes_nothing(tiny, monkeypatch):
    options = [*tiny, "method_kwargs.autoencoder=variational"]
    tried = train("guess_cpu", *options)
    monkeypatch.setattr(block, "check_memory", lambda *_: None)
    plain = train("guess_cpu", *options, "name=plain")
    assert same(*(weights(run.checkpoint_path(0)) for run in (tried, plain)))

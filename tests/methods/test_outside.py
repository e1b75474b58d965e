"""Methods and targets from outside the package."""

import sys

import pytest
import torch

import guess_solo
from guess_solo.cli import main
from guess_solo.errors import InputError
from guess_solo.runs.folder import Run
from tests import reference
from tests.helpers import (
    ROOT,
    assert_learnt,
    build,
    logged,
    python,
    random_batch,
    same,
    stopped_after_a_save,
    train,
    weights,
)

OUTSIDERS = [
    "method=examples.new_loss:AlignAndSpread",
    "method_kwargs.target=examples.new_target:Thumbnail",
    "method_kwargs.target=tests.outsiders:Learning",
    "method_kwargs.target=gaussian",
    *(f"method=tests.outsiders:{name}" for name in ("Bare", "Copying", "Plain", "PlainMomentum")),
]
MODULE = """
from guess_solo.methods import Method

class Mine(Method):
    class Options(Method.Options):
        {option}

    def loss(self, step):
        return step.projections[0].square().mean()
"""


@pytest.fixture
def module(tmp_path, monkeypatch):
    """Writes mine.py in the working directory, as if the process had not imported it yet."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def write(text):
        sys.modules.pop("mine", None)
        (tmp_path / "mine.py").write_text(text)

    yield write
    sys.modules.pop("mine", None)


@pytest.mark.parametrize("choice", OUTSIDERS)
def test_it_trains_and_resumes_exactly(tiny, choice):
    unbroken = train("guess_cpu", *tiny, choice, "name=unbroken")
    with stopped_after_a_save():
        train("guess_cpu", *tiny, choice)
    run = train("guess_cpu", *tiny, choice)
    assert same(weights(run.checkpoint_path(0)), weights(unbroken.checkpoint_path(0)))
    assert_learnt(run)


def test_the_command_trains_an_ensemble_of_it_on_two_ranks(tiny, tmp_path):
    options = [*tiny, OUTSIDERS[0], "ensemble.size=2", "devices=2", "optimizer.batch_size=8"]
    python(ROOT / "main_pretrain.py", "--config", "guess_cpu", *options, cwd=ROOT)
    block = Run(tmp_path / "run").block_path(1)
    terms = [logged(block, f"train_{name}_epoch") for name in ("alignment", "spread", "ssl_loss")]
    assert [a + b for a, b, _ in zip(*terms, strict=True)] == pytest.approx(terms[2], abs=1e-5)
    assert_learnt(Run(tmp_path / "run"))


def test_a_subclass_of_a_baseline_has_its_options_and_its_repairs(tiny):
    names = ("tests.outsiders:Doubled", "barlow_twins")
    doubled, plain = (build("barlow_twins_cpu", *tiny, f"method={name}") for name in names)
    loss = doubled.training_step(random_batch(), 0)
    assert (
        loss == 2 * plain.training_step(random_batch(), 0) and "train_redundancy" in doubled.logged
    )


def test_whatever_a_method_adds_is_trained_and_a_target_only_if_it_learns(tiny):
    def groups(choice):
        return [group["name"] for group in build("guess_cpu", *tiny, choice).learnable_params]

    assert sorted(groups("method=tests.outsiders:Bare")) == ["backbone", "classifier", "goal"]
    assert (
        groups(OUTSIDERS[1]) == groups(OUTSIDERS[2])[:-1] == ["backbone", "classifier", "projector"]
    )


@pytest.mark.parametrize("target", ["examples.new_target:Thumbnail", "gaussian", "none"])
def test_guess_is_drawn_to_the_target_that_it_is_given(tiny, target):
    model = build("guess_cpu", *tiny, f"method_kwargs.target={target}", "method_kwargs.beta=0.3")
    _, views, _ = batch = random_batch()
    model.training_step(batch, 0)
    t = model.target.matrix if target == "gaussian" else reference.corr(*map(model.target, views))
    expected = reference.barlow(*(model(view)["z"] for view in views), 0.3, t)
    assert model.logged["train_ssl_loss"].item() == pytest.approx(expected.item(), rel=1e-4)


def test_the_vae_has_two_spellings(tiny):
    keys = ("target=vae", "autoencoder=variational")
    assert same(*(build("guess_cpu", *tiny, f"method_kwargs.{key}").state_dict() for key in keys))


def test_a_run_continues_when_its_method_gains_an_option(tiny, module):
    module(MODULE.format(option="pass"))
    train("barlow_twins_cpu", *tiny, "method=mine:Mine")
    module(MODULE.format(option="new: float = 0.5"))
    with pytest.raises(InputError, match=r"method_kwargs\.new: 0\.5 -> 0\.7"):
        train("barlow_twins_cpu", *tiny, "method=mine:Mine", "method_kwargs.new=0.7")
    assert train("barlow_twins_cpu", *tiny, "method=mine:Mine", "ensemble.size=2").is_finished(1)


@pytest.mark.parametrize("choice", ["method=mine:Mine", "method_kwargs.target=mine:Thumbnail"])
def test_using_a_run_never_imports_its_module(tiny, images, tmp_path, module, choice):
    module(MODULE.format(option="pass") + "from examples.new_target import Thumbnail")
    run = train("guess_cpu", *tiny, choice).path
    module("raise SystemExit('imported')")
    for command in (
        f"evaluate {run} --untrained",
        f"predict {run} {images} --out out.csv",
        f"export {run} --format safetensors --out out.safetensors",
        f"report {run}",
        f"reproduce table1 --scale smoke --rows GUESS-1 --runs {tmp_path} --dry-run",
    ):
        assert main(command.split()) == 0
    assert "Nearest neighbours" in (run / "report.html").read_text()


@pytest.mark.parametrize(
    ("choice", "message"),
    [
        ("method=nowhere:Mine", "no module nowhere"),
        ("method=examples/new_loss.py:Mine", "form package.module:Class"),
        ("method=examples.new_loss:AlignAndSpred", "Did you mean AlignAndSpread"),
        ("method=torch.nn:Linear", "derives from guess_solo.methods.Method"),
        ("method=guess_solo.methods:Method", "must define loss"),
        (f"{OUTSIDERS[0]} method_kwargs.spred_weight=1", "mean method_kwargs.spread_weight"),
        (f"{OUTSIDERS[0]} augmentations.0.num_crops=3", "two views, all of one size"),
        ("method=tests.outsiders:Plain ~method_kwargs.alpha", "needs method_kwargs.alpha"),
        ("method_kwargs.target=gausian", "Did you mean gaussian"),
        ("method_kwargs.target=tests.outsiders:TooNarrow", r"gave \(16, 3\).*proj_output_dim=8"),
        (f"{OUTSIDERS[1]} method_kwargs.target_kwargs.sid=1", "mean method_kwargs.target_kwargs.s"),
    ],
)
def test_refusals(tiny, choice, message):
    with pytest.raises(InputError, match=message):
        train("guess_cpu", *tiny, *choice.split())


def test_a_method_trains_under_any_trainer_from_a_small_dict():
    from guess_solo.solo.lightning import pl

    method = guess_solo.methods.Guess(
        {
            "backbone": {"name": "narrow", "kwargs": {"width": 4}},
            "augmentations": [{"crop_size": 12, "num_crops": 2}],
            "optimizer": {"batch_size": 16, "lr": 0.01},
            "method_kwargs": {"proj_hidden_dim": 8, "proj_output_dim": 8, "ae_pretrain_epochs": 1},
        }
    )
    before = {key: value.clone() for key, value in method.named_parameters()}
    indices, views, _ = random_batch()
    loader = torch.utils.data.DataLoader([(indices, views, torch.full((16,), -1))] * 2, None)
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    pl.Trainer(accelerator="cpu", max_epochs=1, **quiet).fit(method, loader)
    still = {key for key, value in method.named_parameters() if torch.equal(value, before[key])}
    assert still <= {"classifier.weight", "classifier.bias"}

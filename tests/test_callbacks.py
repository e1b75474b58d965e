"""`AutoencoderPretraining` in modules, trainers and loaders that know nothing of this package."""

import dataclasses
import importlib
import runpy

import pytest
import pytorch_lightning
import torch
from torch import nn
from torch.utils.data import DataLoader, IterableDataset

import guess_solo
from guess_solo.callbacks import CHECKPOINT_NAME, AutoencoderPretraining
from guess_solo.errors import InputError
from guess_solo.solo.lightning import pl
from tests.helpers import ROOT, Stopped, assert_learnt, build, logged, python, same, train, weights
from tests.processes import on_two_ranks

IMAGES = torch.rand(32, 1, 1, 1, generator=torch.Generator().manual_seed(0)).expand(-1, 3, 4, 4)
QUIET = {"accelerator": "cpu", "logger": False, "enable_progress_bar": False}


def autoencoder():
    layers = nn.Conv2d(3, 4, 1), nn.BatchNorm2d(4), nn.Dropout(0.1), nn.Conv2d(4, 3, 1)
    return nn.Sequential(*layers)


def module(pl=pytorch_lightning, is_inside=True):
    """A module whose own steps leave the autoencoder alone, and that autoencoder."""

    class Plain(pl.LightningModule):
        def training_step(self, batch):
            self.batches.append(batch)
            return self.weight.square()

        def configure_optimizers(self):
            return torch.optim.SGD([self.weight], lr=0.1)

    torch.manual_seed(0)
    plain, network = Plain(), autoencoder().requires_grad_(False).eval()
    plain.weight, plain.batches = nn.Parameter(torch.ones(())), []
    if is_inside:
        plain.autoencoder = network
    return plain, network


def fit(plain, callbacks, loader=None, pl=pytorch_lightning, ckpt_path=None, **flags):
    flags = QUIET | {"max_epochs": 1, "enable_checkpointing": False} | flags
    trainer = pl.Trainer(callbacks=callbacks, **flags)
    loader = DataLoader(IMAGES, 8, shuffle=True) if loader is None else loader
    trainer.fit(plain, loader, ckpt_path=ckpt_path)
    return trainer


def inputs_of(network):
    seen = []
    network.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    return seen


@pytest.mark.parametrize("namespace", ["pytorch_lightning", "lightning.pytorch"])
@pytest.mark.parametrize("is_inside", [True, False])
def test_it_trains_any_module_and_leaves_it_as_frozen_as_it_was(namespace, is_inside):
    pl = importlib.import_module(namespace)
    plain, network = module(pl, is_inside)
    before = (network(IMAGES) - IMAGES).square().mean()
    fit(plain, [AutoencoderPretraining(network, 20, lr=0.02)], pl=pl)
    assert (network(IMAGES) - IMAGES).square().mean() < before / 20
    assert not any(part.training for part in network.modules())
    assert not any(p.requires_grad or p.grad is not None for p in network.parameters())


def test_it_belongs_to_the_programs_lightning_and_loads_no_solo_learn():
    script = """
import sys, lightning.pytorch as pl, torch
from guess_solo.callbacks import AutoencoderPretraining
pl.Trainer(callbacks=AutoencoderPretraining(torch.nn.Linear(2, 2), 1))
print({"solo", "pytorch_lightning"} & set(sys.modules))
"""
    assert python("-c", script, cwd=ROOT).stdout.strip() == "set()"


@pytest.mark.parametrize(
    ("item", "views"),
    [
        (lambda x: x, 1),
        (lambda x: (x, 3), 1),
        (lambda x: (x, torch.zeros(5)), 1),
        (lambda x: {"label": torch.zeros(5), "image": x}, 1),
        (lambda x: (7, [x, x], 3), 2),
        (lambda x: (7, [x, x, x[:, :2, :2]], 3), 2),
        (lambda x: ([x, x], 3, "name.png"), 2),
    ],
)
def test_it_finds_the_images_in_a_batch(item, views):
    plain, network = module()
    seen = inputs_of(network)
    fit(plain, [AutoencoderPretraining(network, 1)], DataLoader(list(map(item, IMAGES)), 32))
    assert len(seen) == 1 and torch.equal(seen[0], IMAGES.repeat(views, 1, 1, 1))


class Stream(IterableDataset):
    def __iter__(self):
        return iter(IMAGES)


@pytest.mark.parametrize(
    "loader",
    [
        lambda: DataLoader(IMAGES, 8, shuffle=True),
        lambda: DataLoader(IMAGES, 8, num_workers=1, persistent_workers=True),
        lambda: DataLoader(Stream(), 8),
        lambda: {"first": DataLoader(IMAGES, 8), "labels": DataLoader(range(32), 8)},
    ],
)
def test_the_main_phase_gets_the_batches_that_it_would_without_it(loader):
    alone, _ = module()
    fit(alone, [], loader(), max_epochs=2)
    plain, network = module()
    seen = inputs_of(network)
    fit(plain, [AutoencoderPretraining(network, 3)], loader(), max_epochs=2)
    assert (len(seen), len(plain.batches)) == (12, 8)
    torch.testing.assert_close(plain.batches, alone.batches)


def test_a_part_that_is_frozen_stays_as_it_is():
    plain, network = module()
    network[3].requires_grad_(True)
    first, last = network[0].weight.clone(), network[3].weight.clone()
    fit(plain, [AutoencoderPretraining(network, 1)])
    assert torch.equal(network[0].weight, first) and not torch.equal(network[3].weight, last)


@pytest.mark.parametrize(
    ("precision", "dtype"),
    [("bf16-mixed", torch.bfloat16), ("bf16-true", torch.bfloat16), ("64-true", torch.float64)],
)
def test_it_takes_the_trainers_precision(precision, dtype):
    plain, network = module(is_inside=False)
    types = set()
    network.register_forward_hook(lambda *args: types.add(args[2].dtype))
    fit(plain, [AutoencoderPretraining(network, 1)], precision=precision)
    assert types == {dtype}


@pytest.mark.parametrize("save_last", [True, False, "link"])
@pytest.mark.parametrize("is_inside", [True, False])
@pytest.mark.parametrize("is_scaled", [True, False])
def test_a_broken_pretraining_resumes_to_the_same_weights(
    tmp_path, save_last, is_inside, is_scaled
):
    def run(folder, stop_at=None, ckpt_path=None):
        plain, network = module(is_inside=is_inside)
        seen = inputs_of(network)

        def stop(*_):
            if len(seen) == stop_at:
                raise Stopped

        network.register_forward_hook(stop)
        saving = pytorch_lightning.callbacks.ModelCheckpoint(folder, save_last=save_last)
        flags = {"enable_checkpointing": True, "max_epochs": 2, "ckpt_path": ckpt_path}
        if is_scaled:  # fp16 overflows at this scale, so the first steps are skipped.
            scaler = torch.amp.GradScaler("cpu")
            flags["plugins"] = [pytorch_lightning.plugins.MixedPrecision("16-mixed", "cpu", scaler)]
        loss = lambda output, images: 100 * (output.float() - images).square().mean()  # noqa: E731
        fit(plain, [AutoencoderPretraining(network, 4, loss=loss), saving], **flags)
        return network.state_dict(), len(seen)

    unbroken, _ = run(tmp_path / "unbroken")
    assert not torch.equal(unbroken["3.weight"], module()[1][3].weight)
    with pytest.raises(Stopped):
        run(tmp_path / "run", stop_at=10)
    [saved] = (tmp_path / "run").iterdir()
    assert saved.name == ("last.ckpt" if save_last else CHECKPOINT_NAME)
    resumed, steps = run(tmp_path / "run", ckpt_path=saved)
    assert same(resumed, unbroken) and steps == 8

    names = {path.name for path in (tmp_path / "run").iterdir()} - {"last.ckpt"}
    assert names == {"epoch=1-step=8.ckpt"}
    finished, steps = run(tmp_path / "run", ckpt_path=tmp_path / "run" / names.pop())
    assert same(finished, unbroken) and steps == 0


def pretrain_on_this_rank(is_inside):
    plain, network = module(is_inside=is_inside)
    seen, loader = inputs_of(network), DataLoader(IMAGES, 8, shuffle=True)
    trainer = fit(plain, [AutoencoderPretraining(network, 2)], loader, devices=2, strategy="ddp")
    torch.save((network.state_dict(), torch.cat(seen)), f"{trainer.global_rank}.pt")


@pytest.mark.parametrize("is_inside", [True, False])
def test_two_ranks_share_the_images_and_end_alike(tmp_path, is_inside):
    on_two_ranks(pretrain_on_this_rank, is_inside, cwd=tmp_path)
    (first, ours), (second, theirs) = (torch.load(tmp_path / f"{rank}.pt") for rank in range(2))
    assert same(first, second) and not torch.equal(first["3.weight"], module()[1][3].weight)
    assert len(torch.cat([ours[:16], theirs[:16]]).unique()) == 32
    assert not torch.equal(ours[:16], ours[16:])


def test_a_spawned_rank_trains_its_own_copy():
    plain, network = module(is_inside=False)
    fit(plain, [AutoencoderPretraining(network.share_memory(), 1)])
    assert not any(tensor.is_shared() for tensor in network.state_dict().values())


def test_a_dataclass_is_a_batch_and_a_trial_run_has_one_epoch():
    plain, network = module()
    seen, batch = inputs_of(network), dataclasses.make_dataclass("Batch", ["images"])(IMAGES)
    fit(plain, [AutoencoderPretraining(network, 250)], DataLoader([batch], None), fast_dev_run=True)
    assert len(seen) == 1 and torch.equal(seen[0], IMAGES)


def test_a_users_autoencoder_is_trained_beside_that_of_our_method(tiny):
    network = autoencoder()
    seen, quiet = inputs_of(network), QUIET | {"max_epochs": 1, "enable_checkpointing": False}
    with pytest.raises(InputError, match="name="):
        trainer = pl.Trainer(callbacks=[AutoencoderPretraining(network, 2)], **quiet)
        trainer.fit(*guess_solo.prepare("guess_cpu", tiny))
    trainer = pl.Trainer(callbacks=[AutoencoderPretraining(network, 2, name="mine")], **quiet)
    trainer.fit(*guess_solo.prepare("guess_cpu", tiny))
    states = [c.state for c in trainer.callbacks if isinstance(c, AutoencoderPretraining)]
    assert len(seen) == 6 and [state["epochs_done"] for state in states] == [2, 1]


def test_the_reconstruction_may_come_with_other_outputs():
    plain, network = module()
    before = network[3].weight.clone()
    network.register_forward_hook(lambda _, __, output: {"mean": output.mean(1), "image": output})
    fit(plain, [AutoencoderPretraining(network, 1)])
    assert not torch.equal(network[3].weight, before)


@pytest.mark.parametrize(
    ("network", "loader", "flags", "message"),
    [
        (nn.Conv2d(3, 5, 1), None, {}, r"\(8, 3, 4, 4\), but gave \(8, 5, 4, 4\).*loss="),
        (autoencoder(), DataLoader(IMAGES.byte(), 8), {}, "needs images as floats.*uint8"),
        (autoencoder(), DataLoader(Stream(), 8), {"max_epochs": -1}, "limit_train_batches"),
        (autoencoder(), iter(IMAGES.split(8)), {}, "no batch in its pass number 2"),
        (nn.Identity(), None, {}, "module with parameters"),
    ],
)
def test_refusals(network, loader, flags, message):
    with pytest.raises(InputError, match=message):
        fit(module()[0], [AutoencoderPretraining(network, 2)], loader, **flags)


def test_our_methods_use_it(tiny):
    model = build("guess_cpu", *tiny)
    [callback] = (c for c in model.configure_callbacks() if type(c) is AutoencoderPretraining)
    assert callback.autoencoder is model.autoencoders[0]


def test_the_example_turns_barlow_twins_into_guess(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scores = runpy.run_module("examples.barlow_to_guess", run_name="__main__")["scores"]
    assert scores["Guess"] != scores["BarlowTwins"]
    assert all(score["knn"]["vote"] > 85 for score in scores.values())


def test_the_example_with_a_momentum_teacher_and_small_views(tiny):
    method = ["method=examples.momentum_teacher:MomentumGuess", "augmentations=multicrop"]
    run = train("guess_cpu", *tiny, *method, "augmentations.1.crop_size=8", "method_kwargs.tau=0")
    assert_learnt(run)
    assert len(logged(run.block_path(0), "ae_pretrain_loss")) == 1
    teacher, student = (weights(run.checkpoint_path(0), p) for p in ("teacher.0.", "backbone."))
    torch.testing.assert_close(teacher["layers.0.0.weight"], student["layers.0.0.weight"])

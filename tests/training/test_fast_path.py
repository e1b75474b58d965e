"""The compiled step, as far as a CPU can show it."""

import itertools
import os
from types import SimpleNamespace

import pytest
import torch
from torch._subclasses import FakeTensorMode

from guess_solo import compiling
from guess_solo.config.hardware import wants_cudnn_tuning
from guess_solo.errors import InputError
from guess_solo.losses import barlow_twins_loss
from guess_solo.models.decoders import _resize
from guess_solo.training import fast_path, memory, trainer
from guess_solo.training.configuring import load_config
from tests.helpers import BASELINES, logged, same, train, weights
from tests.processes import on_two_ranks

COMPILED = "performance.compile=true"
WHOLE = [
    "barlow_twins", "guess", "guess_e", "guess_plus", "barlow_twins_tuned", "barlow_twins_gaussian",
    "barlow_twins_autoencoder", "orbit_joint", "orbit_triplet", "orbit_encoder", "orbit_exemplar",
    "guess method_kwargs.loss=dual", "guess method_kwargs.loss=algorithm_1",
    "guess method_kwargs.autoencoder=variational", "guess method_kwargs.autoencoder=whitened",
]  # fmt: skip


def trace_instead_of_compiling(patch, backend=None):
    """Returns the list of the traced graphs. A graph break is a failure, and nothing is built."""
    traced, compile_ = [], torch.compile

    def note(graph, inputs):
        traced.append(graph)
        return graph.forward

    def tracing(function, dynamic, mode):
        return compile_(function, dynamic=dynamic, fullgraph=True, backend=backend or note)

    torch.compiler.reset()
    patch(torch, "compile", tracing)
    return traced


@pytest.fixture
def graphs(monkeypatch, caplog):
    yield trace_instead_of_compiling(monkeypatch.setattr)
    assert not any("without torch.compile" in r.message for r in caplog.get_records("call"))


def assert_as_if_eager(recipe, options):
    eager, compiled = train(recipe, *options, "name=eager"), train(recipe, *options, COMPILED)
    assert same(*(weights(run.checkpoint_path(0)) for run in (eager, compiled)))
    for metric in ("train_ssl_loss_epoch", "train_acc1_epoch", "val_acc1"):
        assert logged(compiled.block_path(0), metric) == logged(eager.block_path(0), metric)
    return compiled


@pytest.mark.parametrize("method", WHOLE)
def test_each_phase_is_one_graph_for_all_its_steps(tiny, graphs, method):
    run = assert_as_if_eager("guess_cpu", [*tiny, *f"method={method}".split()])
    has_autoencoder = "ae_pretrain_epochs" in run.read_config().method_kwargs
    assert len(graphs) == 1 + has_autoencoder


@pytest.mark.parametrize("view", ["whole", "same"])
def test_a_students_step_is_one_graph(tiny, networks, graphs, view):
    teacher = [f"teacher.networks=[{networks['teacher']}]", "teacher.size=32"]
    options = [*(key for key in tiny if "proj_" not in key), *teacher, f"teacher.view={view}"]
    assert_as_if_eager("distil", options)
    assert len(graphs) == 1


def test_another_baseline_has_its_backbones_compiled_for_training_alone(tiny, graphs):
    assert_as_if_eager("guess_cpu", [*tiny, "method=byol", *BASELINES["byol"]])
    assert len(graphs) == 2  # With gradients, and the momentum network's without.


def train_compiled_with_synced_norms(options):
    graphs = trace_instead_of_compiling(setattr)
    train("guess_cpu", *options, "name=eager")
    train("guess_cpu", *options, COMPILED)
    assert len(graphs) == 3  # The two phases, and the trial that all ranks must pass.


def test_the_calls_between_ranks_break_no_graph(tiny, tmp_path):
    keys = ["devices=2", "optimizer.batch_size=8", "sync_batchnorm=true", "optimizer.name=sgd"]
    options = [*tiny, *keys, "method_kwargs.ae_lr=1e-6"]
    assert "without torch.compile" not in on_two_ranks(train_compiled_with_synced_norms, options)
    both = (weights(tmp_path / name / "block-0/last.ckpt") for name in ("eager", "run"))
    torch.testing.assert_close(*both, rtol=0, atol=1e-3)


def refuse(graph, inputs):
    raise RuntimeError("There is no C compiler.\nA long explanation.")


def test_a_failure_to_compile_is_named_and_costs_nothing(tiny, monkeypatch, caplog):
    trace_instead_of_compiling(monkeypatch.setattr, refuse)
    assert_as_if_eager("barlow_twins_cpu", tiny)
    assert caplog.text.count("without torch.compile (RuntimeError: There is no C compiler.)") == 1


def train_where_the_second_rank_cannot_compile(options):
    graphs = trace_instead_of_compiling(setattr, refuse if os.environ["RANK"] == "1" else None)
    train("barlow_twins_cpu", *options)
    assert len(graphs) <= 1


def test_no_rank_compiles_if_one_cannot(tiny):
    options = [*tiny, "devices=2", "optimizer.batch_size=8", COMPILED]
    assert "on another rank" in on_two_ranks(train_where_the_second_rank_cannot_compile, options)


def test_a_rank_does_not_leave_the_others_once_they_have_agreed(monkeypatch):
    def build_the_trial_alone(graph, inputs):
        return graph.forward if inputs[0].ndim == 1 else refuse(graph, inputs)

    trace_instead_of_compiling(monkeypatch.setattr, build_the_trial_alone)
    strategy = SimpleNamespace(root_device="cpu", reduce_boolean_decision=bool)
    compiler = compiling.Compiler(True)
    compiler.begin_step(SimpleNamespace(world_size=2, strategy=strategy), 1)
    with pytest.raises(InputError, match=r"no C compiler.*performance\.compile=false"):
        compiler.run(barlow_twins_loss, *torch.randn(2, 4, 4))


def test_a_compiled_loss_has_its_gradient_in_fp32(monkeypatch):
    trace_instead_of_compiling(monkeypatch.setattr, "aot_eager")
    z = torch.randn(2, 64, 32, generator=torch.Generator().manual_seed(0), requires_grad=True)
    compiler, gradients = compiling.Compiler(True), []
    for _ in ("eagerly", "compiled"):
        with torch.autocast("cpu", torch.bfloat16):
            loss = compiler.run(barlow_twins_loss, *z, 1)
        gradients += torch.autograd.grad(loss, z)
        compiler.begin_step(SimpleNamespace(world_size=1), 1)
    assert compiler.is_on
    torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize(("ten_steps", "compiled"), [(270, 0), (290, 1)])
def test_a_run_is_compiled_if_its_steps_left_repay_that(
    tiny, graphs, monkeypatch, ten_steps, compiled
):
    """17 of the 30 steps are left after the timed ones, and 8 minutes repay it."""
    ticks = itertools.count(step=ten_steps)
    monkeypatch.setattr(compiling, "_time_when_idle", lambda device: next(ticks))
    monkeypatch.setattr(fast_path, "choose_device", lambda cfg: torch.device("cuda"))
    train("barlow_twins_cpu", *tiny, "max_epochs=10")
    assert len(graphs) == compiled


@pytest.mark.parametrize(
    ("device", "keys", "compiles", "tunes"),
    [
        ("cuda", [], None, True),
        ("cuda", ["deterministic=true"], False, False),
        ("cuda", ["deterministic=true", COMPILED], True, False),
        ("cuda", ["performance.compile=false", "benchmark=false"], False, False),
        ("cuda", ["performance.cuda_graphs=true"], True, True),
        ("cpu", ["performance.cuda_graphs=true"], False, True),
    ],
)
def test_the_defaults(monkeypatch, device, keys, compiles, tunes):
    monkeypatch.setattr(fast_path, "choose_device", lambda cfg: torch.device(device))
    cfg = load_config("guess", keys)
    assert (fast_path.wants_compiling(cfg), wants_cudnn_tuning(cfg)) == (compiles, tunes)


@pytest.mark.parametrize("key", ["performance.compile=false", "accumulate_grad_batches=2"])
def test_what_cuda_graphs_cannot_do_is_refused(key):
    with pytest.raises(InputError, match=key.partition("=")[0]):
        load_config("guess", ["performance.cuda_graphs=true", key])


def test_cudnn_is_tuned_in_training_steps_alone(tiny, monkeypatch):
    seen = set()

    def note(name):
        return lambda *_: seen.add((name, torch.backends.cudnn.benchmark))

    for name in ("train", "validation"):
        monkeypatch.setattr(trainer.EpochSummary, f"on_{name}_batch_start", note(name))
    monkeypatch.setattr(memory, "_step_of_each_phase", note("trial"))  # Its choices would stay.
    train("guess_cpu", *tiny)
    assert seen == {("trial", True), ("train", True), ("validation", False)}
    assert not torch.backends.cudnn.benchmark


@pytest.mark.skipif(not torch.backends.cuda.is_built(), reason="needs CUDA's rules of autocast")
def test_a_decoder_upsamples_in_half_precision_under_cudas_autocast():
    torch.set_autocast_enabled("cuda", True)  # The context manager would ask for a GPU.
    try:
        with FakeTensorMode():
            maps = torch.empty(2, 8, 4, 4, device="cuda", dtype=torch.float16)
            types = [up(maps).dtype for up in (torch.nn.Upsample((8, 8)), _resize((4, 4), (8, 8)))]
    finally:
        torch.set_autocast_enabled("cuda", False)
    assert types == [torch.float32, torch.float16]

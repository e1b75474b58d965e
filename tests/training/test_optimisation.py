import pytest
import torch

from guess_solo.config.schedule import Schedule
from guess_solo.optim.optimizers import create_optimizer, create_scheduler


def rates(steps=100, steps_per_epoch=10, static_lr=False, **settings):
    optimizer = torch.optim.SGD([{"params": [torch.zeros(1)], "static_lr": static_lr}], lr=2.0)
    scheduler, seen = create_scheduler(Schedule(**settings), optimizer, steps_per_epoch, steps), []
    for _ in range(steps):
        seen.append(optimizer.param_groups[0]["lr"])
        optimizer.step()
        scheduler.step()
    return seen


def test_the_default_warms_up_over_two_percent_of_the_steps():
    assert rates(200) == pytest.approx([0.5, 1.0, 1.5] + [2.0] * 197)


def test_warmup_cosine():
    seen = rates(name="warmup_cosine", warmup_epochs=2, warmup_start_lr=0.1, min_lr=1)
    assert [seen[step] for step in (0, 1, 19, 20, 60)] == pytest.approx([0.1, 0.2, 2, 2, 1.5])
    by_epoch = rates(name="warmup_cosine", warmup_epochs=2, interval="epoch")
    assert by_epoch[60:70] == pytest.approx([1.0] * 10)


def test_step_none_and_static_groups():
    assert rates(30, name="step", lr_decay_steps=[1, 2])[::10] == pytest.approx([2, 0.2, 0.02])
    assert rates(name="none") == rates(name="warmup_cosine", static_lr=True) == [2.0] * 100


def test_a_lars_step_worked_out_on_paper():
    # The weight has norm 5 and its gradient norm 1, so the trust ratio is 0.6 x 5 / 1.5 = 2.
    weight, bias = torch.tensor([[3.0, 4.0]]), torch.tensor([1.0])
    weight.grad, bias.grad = torch.tensor([[1.0, 0.0]]), torch.tensor([2.0])
    settings = {"lr": 0.5, "weight_decay": 0.1, "eta": 0.6, "exclude_bias_n_norm": True}
    create_optimizer("lars", [{"params": [weight, bias]}], False, **settings).step()
    assert weight.tolist()[0] == pytest.approx([3 - 1.3, 4 - 0.4])
    assert bias.item() == pytest.approx(0)

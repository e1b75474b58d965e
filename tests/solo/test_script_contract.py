"""What solo-learn's script does around a method's constructor, without a checkout of it."""

import json

import pytest
from omegaconf import DictConfig, OmegaConf

from guess_solo.config.compose import compose
from guess_solo.errors import InputError
from guess_solo.methods import METHODS, Method

OURS = sorted(name for name, method in METHODS.items() if issubclass(method, Method))
LEFT_TO_THE_METHOD = {
    "accumulate_grad_batches": 1,
    "backbone.kwargs": {},
    "knn_eval.enabled": False,
    "optimizer.exclude_bias_n_norm_wd": False,
    "performance.disable_channel_last": False,
    "scheduler.interval": "step",
}


def as_parsed(name, networks, *overrides):
    """Our recipe as their `parse_cfg` leaves it, which knows nothing of our schema."""
    teacher = [f"teacher.networks=['{networks['teacher']}']"] * (name == "distil")
    values = compose("barlow_twins_cpu", [f"method={name}", *teacher, *overrides])
    values["method_kwargs"] = {}
    values["data"] |= {"num_classes": 10, "num_large_crops": 2, "num_small_crops": 0}
    values["data"] |= {"orbits": "affine", "num_orbits": 4}
    return DictConfig(values)


@pytest.mark.parametrize("name", OURS)
def test_the_script_finds_its_keys_in_the_config_that_it_handed_over(name, networks):
    METHODS[name](cfg := as_parsed(name, networks))
    found = {key: OmegaConf.select(cfg, key) for key in LEFT_TO_THE_METHOD}
    assert found == LEFT_TO_THE_METHOD
    assert json.loads(json.dumps(OmegaConf.to_container(cfg)))["method"] == name  # Its args.json


def test_what_the_user_set_stays(networks):
    cfg = as_parsed("guess", networks, "performance.disable_channel_last=true")
    assert METHODS["guess"](cfg).no_channel_last and cfg.performance.disable_channel_last


@pytest.mark.parametrize(("dataset", "prob"), [("cifar10", 0.5), ("custom", 0)])
def test_a_flip_that_our_recipe_leaves_open_is_settled(networks, dataset, prob):
    cfg = as_parsed("guess_plus", networks, "augmentations=two_views", f"data.dataset={dataset}")
    METHODS["guess_plus"](cfg)
    assert cfg.augmentations[0].horizontal_flip.prob == prob


@pytest.mark.parametrize(
    ("dataset", "size", "stem"),
    [("cifar10", 32, "solo"), ("custom", 32, "standard"), ("imagenet100", 64, "standard")],
)
def test_a_resnet_has_the_stem_that_their_own_methods_get(networks, dataset, size, stem):
    keys = [
        "backbone.name=resnet18",
        f"data.dataset={dataset}",
        f"augmentations.0.crop_size={size}",
    ]
    model = METHODS["guess_plus"](cfg := as_parsed("guess_plus", networks, *keys))
    assert model.architecture.stem == cfg.backbone.stem == stem
    assert model.backbone.conv1.kernel_size == ((3, 3) if stem == "solo" else (7, 7))


def test_resuming_with_another_stem_names_the_key(networks):
    cfg = as_parsed("guess_plus", networks, "backbone.name=resnet18", "data.dataset=custom")
    without_a_stem = OmegaConf.to_container(cfg)
    with pytest.raises(InputError, match=r"backbone\.stem=small"):
        METHODS["guess_plus"](cfg).on_load_checkpoint({"guess_solo": {"config": without_a_stem}})

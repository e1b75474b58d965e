import pytest

from guess_solo.config.compose import SHIPPED
from guess_solo.config.fingerprint import fingerprint
from guess_solo.errors import InputError
from guess_solo.training.block import block_config
from guess_solo.training.configuring import load_config


@pytest.mark.parametrize("path", sorted(SHIPPED.glob("*.yaml")), ids=lambda path: path.stem)
def test_every_recipe_loads_by_name_and_by_path(path):
    assert load_config(path.stem) == load_config(path.name) == load_config(path)
    assert load_config(path).name == path.stem


def test_guess_is_the_papers_protocol():
    cfg = load_config("guess")
    assert (cfg.backbone.name, cfg.backbone.stem, cfg.max_epochs) == ("resnet18", "small", 1000)
    assert block_config(cfg, 0, 10).optimizer.lr == pytest.approx(1e-3)
    expected = {"alpha": 0.2, "beta": 0.01, "ae_pretrain_epochs": 250, "proj_output_dim": 1024}
    assert expected.items() <= cfg.method_kwargs.items()


def test_the_cpu_twins_differ_only_in_their_method():
    guess, barlow = load_config("guess_cpu"), load_config("barlow_twins_cpu")
    own = {"name", "method", "method_kwargs"}
    assert guess.model_dump(exclude=own) == barlow.model_dump(exclude=own)
    for key in ("proj_hidden_dim", "proj_output_dim"):
        assert guess.method_kwargs[key] == barlow.method_kwargs[key]


def test_overrides_as_people_type_them(tmp_path):
    folder = tmp_path / "my photos (2024), é: #1"
    overrides = ["name=007", f"data.train_path={folder}", "+max_steps=5", "++optimizer.lr=1e-2"]
    cfg = load_config("guess", [*overrides, "augmentations[0].crop_size=96", "devices=[0,1]"])
    assert (cfg.name, cfg.data.train_path) == ("007", str(folder))
    assert (cfg.max_steps, cfg.optimizer.lr, cfg.devices) == (5, 0.01, [0, 1])
    assert cfg.backbone.stem == "standard"


def test_groups_and_interpolation():
    cfg = load_config("guess", ["augmentations=digits", "scale=cpu", "name=seed-${seed}", "seed=3"])
    assert (cfg.augmentations[0].crop_size, cfg.backbone.name, cfg.name) == (16, "narrow", "seed-3")


@pytest.mark.parametrize("name", ["mine.yaml", "mine.yml", "guess_cpu.yaml", "my run.v2.yaml"])
def test_a_file_from_windows_builds_on_a_recipe(tmp_path, name):
    text = "\ufeffdefaults:\r\n  - guess_e\r\n  - _self_\r\nname: é\r\noptimizer:\r\n  lr: 1e-2\r\n"
    (tmp_path / name).write_bytes(text.encode())
    cfg = load_config(tmp_path / name)
    assert (cfg.name, cfg.method, cfg.optimizer.lr) == ("é", "guess_e", 0.01)


def test_the_fingerprint_follows_the_schemas_marks():
    def changed(*overrides):
        old, new = (fingerprint(load_config("guess", own)) for own in ((), overrides))
        return {key for key in old | new if old.get(key) != new.get(key)}

    free = [
        "name=a",
        "data.val_path=b",
        "wandb.offline=true",
        "evaluation.shots=[1]",
        "precision=16",
    ]
    assert not changed(*free, "devices=2", "optimizer.batch_size=512", "ensemble.size=3")
    assert changed("data.fraction=0.5", "optimizer.kwargs.eps=1") == {
        "data.fraction",
        "optimizer.kwargs.eps",
    }
    assert not changed("augmentations.0.crop_size=[32,32]")


def test_cifar100_has_its_own_normalisation():
    assert load_config("guess", ["data.dataset=cifar100"]).augmentations[0].mean[0] == 0.5071


def test_switching_the_method_warns_of_idle_keys(caplog):
    cfg = load_config("guess_cpu", ["method=barlow_twins"])
    assert "barlow_twins ignores method_kwargs.alpha" in caplog.text
    assert "alpha" not in cfg.method_kwargs and cfg.method_kwargs["lamb"] == 0.0051


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("ensemble.sise=3", "Unknown config key ensemble.sise. Did you mean ensemble.size"),
        ("+max_epoch=3", "Did you mean max_epochs"),
        ("method_kwargs.betta=1", "Did you mean method_kwargs.beta"),
        ("method=barlow_twins method_kwargs.lambd=1", "Did you mean lamb"),
        ("method=barlow_twins method_kwargs.lamb=high", "should be a number"),
        ("method=gues", "Did you mean guess"),
        ("ensemble.size=0", "ensemble.size=0: .*greater than 0"),
        ("ensemble=3", "ensemble is a section"),
        ("devices=many", "^devices='many'"),
        ("method_kwargs.beta=-1", "method_kwargs.beta=-1"),
        ("optimizer.lr=.nan", "finite"),
        ("augmentations.0.grayscale.prob=2", "augmentations.0.grayscale.prob=2"),
        ("augmentations.4.crop_size=2", "Cannot set"),
        ("augmentations=strong", "augmentations/strong"),
        ("method_kwargs.coupled=true method_kwargs.ae_frozen=true", "ae_frozen forbids"),
        ("knn_eval.enabled=true", "knn_eval.enabled=True"),
        ("data.train_path=null", "needs data.train_path"),
        ("~max_epochs", "must set max_epochs"),
        ("name=${nothing}", "nothing"),
        ("max_epochs", "Expected key=value"),
    ],
)
def test_bad_overrides(overrides, message):
    with pytest.raises(InputError, match=message):
        load_config("guess", overrides.split())


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"name: [a", "line 1"),
        (b"name: a\nname: b", "duplicate key name"),
        (b"- a\n- b", "Cannot read"),
        (b"defaults: [nothing]", "nothing"),
        ("name: a".encode("utf-16"), "utf-8"),
        (b"defaults: [bad]", "its own defaults"),
        (b"", "must set"),
    ],
)
def test_bad_files(tmp_path, content, message):
    (tmp_path / "bad.yaml").write_bytes(content)
    with pytest.raises(InputError, match=message):
        load_config(tmp_path / "bad.yaml")


def test_a_missing_recipe_names_the_nearest():
    with pytest.raises(InputError, match=r"Did you mean guess_cpu\.yaml"):
        load_config("guess-cpu.yaml")


@pytest.mark.parametrize(
    ("line", "shown"),
    [
        ("seed:\u00a01", r"line 2, 'seed:\\xa01'"),
        ("\tseed: 1", r"line 2, '\\tseed: 1'"),
        ("a: [", "line 4"),
    ],
)
def test_a_yaml_fault_is_one_line_that_shows_it(tmp_path, line, shown):
    (tmp_path / "mine.yaml").write_text(f"defaults: [guess]\n{line}\nname: mine\n", "utf-8")
    with pytest.raises(InputError, match=f"^.*{shown}.*$"):
        load_config(tmp_path / "mine.yaml")

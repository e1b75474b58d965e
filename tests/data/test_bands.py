"""Scientific images: more bits, more bands, and values that are missing."""

import json
import re

import imagecodecs
import numpy as np
import onnxruntime
import pytest
import tifffile
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from PIL import Image

import guess_solo
from guess_solo.cli import main
from guess_solo.config.bands import Bands
from guess_solo.data.bands import is_scientific, read_raw, scaled
from guess_solo.data.decoding import read_image
from guess_solo.errors import InputError
from guess_solo.training.configuring import load_config
from tests.helpers import shrunk, train
from tests.own_images import write_tiffs

VALUES = np.random.default_rng(0).integers(1, 4096, (12, 14, 5)).astype(np.uint16)
FIRST = np.moveaxis(VALUES, 2, 0)
GREY = {"photometric": "minisblack"}
BYTES = VALUES[..., :4].astype(np.uint8)
OPAQUE = np.dstack([VALUES[..., :3], np.full((12, 14), 65535, np.uint16)])
CUBE = np.random.default_rng(0).integers(4096, size=(32, 32, 200), dtype=np.uint16)
DEPTHS = np.stack([0 * FIRST, FIRST, FIRST // 2])


def tiff(array, **options):
    return lambda path: tifffile.imwrite(path, array, **options)


def one_by_one(planes, **options):
    def write(path):
        with tifffile.TiffWriter(path) as file:
            for plane in planes:
                file.write(plane, **options)
            file.write(planes[0][::2, ::2])  # A thumbnail

    return write


def pages(path):
    first, *others = map(Image.fromarray, FIRST)
    first.save(path, save_all=True, append_images=others)


def jpeg_2000(array):
    content = imagecodecs.jpeg2k_encode(np.ascontiguousarray(array), level=0, codecformat="jp2")
    return lambda path: path.write_bytes(content)


def png(array):
    return lambda path: path.write_bytes(imagecodecs.png_encode(np.ascontiguousarray(array)))


@pytest.mark.parametrize(
    ("write", "expected"),
    [
        (tiff(VALUES), VALUES),
        (tiff(FIRST), VALUES),
        (tiff(VALUES, **GREY, planarconfig="contig", compression="lzw", metadata=None), VALUES),
        (tiff(FIRST, **GREY, planarconfig="separate", tile=(16, 16), byteorder=">"), VALUES),
        (tiff(FIRST, imagej=True), VALUES),
        (tiff(np.stack([FIRST, 0 * FIRST]), ome=True, metadata={"axes": "TCYX"}), VALUES),
        (tiff(FIRST / 7 - 99, bigtiff=True), VALUES / 7 - 99),
        (tiff(FIRST.astype(np.int32) - 2**30), VALUES.astype(np.int32) - 2**30),
        (tiff(FIRST.astype(np.uint8)), VALUES.astype(np.uint8)),
        (
            tiff(VALUES[..., :4].astype(np.uint8), photometric="rgb", extrasamples=[0]),
            VALUES[..., :4].astype(np.uint8),
        ),
        (tiff(VALUES[..., :4], photometric="rgb", extrasamples=[2]), VALUES[..., :4]),
        (tiff(BYTES), BYTES),
        (
            tiff(np.full((9, 9, 4), (20, 40, 60, 15), np.uint8)),
            np.full((9, 9, 4), (20, 40, 60, 15)),
        ),
        (
            tiff(FIRST[:4].astype(np.float32), photometric="rgb", planarconfig="separate"),
            VALUES[..., :4],
        ),
        (tiff(OPAQUE, photometric="rgb", extrasamples=[2]), VALUES[..., :3]),
        (one_by_one(FIRST), VALUES),
        (one_by_one(FIRST.astype(np.uint8), metadata=None), VALUES.astype(np.uint8)),
        (tiff(CUBE), CUBE),
        (tiff(CUBE, metadata=None), CUBE),
        (tiff(np.moveaxis(CUBE, 2, 0)), CUBE),
        (tiff(DEPTHS, imagej=True, metadata={"axes": "ZCYX"}), VALUES),
        (tiff(DEPTHS.swapaxes(0, 1), ome=True, metadata={"axes": "CZYX"}), VALUES),
        (tiff(np.moveaxis(DEPTHS, 1, 3)), VALUES),
        (tiff(np.stack([0 * BYTES, BYTES])[..., :3]), BYTES[..., :3]),
        (pages, VALUES),
        (lambda path: Image.fromarray(FIRST[0].astype(np.float32)).save(path), VALUES[..., :1]),
        (lambda path: Image.fromarray(FIRST[0]).save(path, "PNG"), VALUES[..., :1]),
        (png(VALUES[..., :3]), VALUES[..., :3]),
        (png(VALUES[..., :4]), VALUES[..., :4]),
        (png(OPAQUE), VALUES[..., :3]),
        (png(BYTES), BYTES),
        (jpeg_2000(BYTES), BYTES),
        (jpeg_2000(VALUES[..., :3]), VALUES[..., :3]),
        (one_by_one(np.stack([0 * BYTES, BYTES])[..., :3]), BYTES[..., :3]),
    ],
)
def test_every_layout_gives_its_exact_values(tmp_path, write, expected):
    write(path := tmp_path / "a.tif")
    assert is_scientific(path)
    np.testing.assert_array_equal(read_raw(path).values, expected)


@pytest.mark.parametrize("mode", ["1", "L", "LA", "P", "RGB", "RGBA", "CMYK"])
def test_pictures_of_8_bits_stay_ordinary(tmp_path, mode):
    image = Image.new(mode, (8, 8))
    image.save(tmp_path / "a.tif")
    image.save(
        tmp_path / "scan.tif",
        save_all=True,
        append_images=[image],
        tiffinfo={297: (0, 2)},
        dpi=(200, 200),
    )
    assert not is_scientific(tmp_path / "a.tif") and not is_scientific(tmp_path / "scan.tif")


def test_a_cut_out_is_transparent_and_no_band(tmp_path):
    alpha = np.pad(np.pad(np.full((6, 6), 255), 1, constant_values=90), [(2, 2), (3, 3)])
    Image.fromarray(np.dstack([BYTES[..., :3], alpha.astype(np.uint8)])).save(tmp_path / "a.tif")
    assert not is_scientific(tmp_path / "a.tif")


def test_an_array_whose_bands_could_lie_at_either_end_needs_their_count(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", CUBE[:20, :24])
    with pytest.raises(InputError, match=r"20 x 24 x 200.*data\.bands\.count=200 or 20"):
        read_raw(tmp_path / "a.tif")
    shapes = [read_raw(tmp_path / "a.tif", Bands(count=n)).values.shape for n in (200, 20)]
    assert shapes == [(20, 24, 200), (24, 200, 20)]


@pytest.mark.parametrize(
    ("kind", "count"),
    [("infrared-8", 4), ("infrared-16", 4), ("pages", 4), ("depths", 2), ("cube", 20)],
)
def test_a_class_that_lies_in_the_last_band_is_learnt(networks, tmp_path, kind, count):
    known, new = (
        write_tiffs(tmp_path / "known", kind),
        write_tiffs(tmp_path / "new", kind, 3, seed=1),
    )
    model = guess_solo.adapt(
        known, tmp_path / "run", backbone=networks["teacher"], size=32, minutes=0
    )
    assert model.preprocess.bands.count == count
    assert model.predict(new, known).vote.tolist() == ["dry"] * 3 + ["wet"] * 3


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_tiff_is_turned_as_pillow_turns_it(tmp_path, orientation):
    image = Image.fromarray(VALUES[..., :3].astype(np.uint8))
    image.save(path := tmp_path / "a.tif", tiffinfo={274: orientation})
    np.testing.assert_array_equal(read_raw(path).values, read_image(path))


@given(st.data(), st.sampled_from(["u1", "u2", "i2", "i4", "u8", "f2", "f4", "f8"]))
def test_scaling_is_the_linear_map_of_each_range(data, kind):
    values = data.draw(arrays.arrays(kind, (2, 3, 4)))
    pick = data.draw(st.lists(st.integers(0, 3), min_size=1, max_size=5))
    low = np.array(data.draw(st.lists(st.integers(-999, 999), min_size=5, max_size=5)))[: len(pick)]
    span = data.draw(st.floats(0.5, 1e9))
    before, ranges = values.copy(), np.c_[low, low + span].tolist()
    result = scaled(values, Bands(count=4, pick=pick, ranges=ranges))
    exact = values[..., pick].astype(float)
    exact = np.where(abs(exact) <= 1e30, exact, low)
    np.testing.assert_allclose(result, 255 * ((exact - low) / span).clip(0, 1), atol=0.01)
    assert result.dtype == np.float32 and values.tobytes() == before.tobytes()


def write_set(root, per_class, seed=0, side=48):
    """Five bands of different ranges, in which only band 1 tells the classes apart."""
    rng = np.random.default_rng(seed)
    for label in range(3):
        (root / str(label)).mkdir(parents=True)
        for index in range(per_class):
            values = rng.uniform(0, 1, (side, side, 5)) * [4095, 30, 60_000, 900, 4095]
            values[..., 1] += 40_000 + 40 * label
            tifffile.imwrite(
                root / f"{label}/{index}.tif",
                values.astype(np.uint16),
                **GREY,
                planarconfig="contig",
            )


@pytest.fixture(scope="module")
def banded(tmp_path_factory):
    root = tmp_path_factory.mktemp("bands")
    write_set(root / "train", 16)
    write_set(root / "val", 6, seed=1)
    return root


def options_for(banded):
    more = ["backbone.kwargs.width=8", "max_epochs=4", "evaluation.classifier=logistic"]
    return [*shrunk(banded, banded / "runs"), *more]


@pytest.fixture(scope="module")
def model(banded):
    options = options_for(banded)
    return guess_solo.load(train("guess_cpu", *options).path)


def test_one_band_is_enough_from_training_to_onnx(model, banded, tmp_path):
    result = model.predict(banded / "val")
    assert result.vote.tolist() == [path.split("/")[-2] for path in result.paths]
    whole, plain = (
        onnxruntime.InferenceSession(model.export(kind, tmp_path / kind)[0])
        for kind in ("onnx-classifier", "onnx")
    )
    values = tifffile.imread(result.paths[7]).astype(np.float32)
    [label], probabilities = whole.run(["label", "probabilities"], {"pixels": values})
    assert label == result.vote[7]
    np.testing.assert_allclose(probabilities, result.probabilities[7], atol=1e-3)
    assert whole.run(None, {"pixels": np.full((9, 9, 5), np.nan, np.float32)})[1].sum() > 0.99

    [features] = plain.run(["features"], {"images": model.preprocess(values)[None].numpy()})
    np.testing.assert_allclose(features, model.embed(values).embeddings, atol=1e-4)
    steps = json.loads(plain.get_modelmeta().custom_metadata_map["preprocessing"])
    assert steps["bands"]["ranges"][1] == [40_000, 40_109]


def test_the_cards_program_scales_as_we_do(model, banded, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    _, card, _ = model.export("safetensors", "weights")
    exec(re.findall("```python\n(.*)```", card.read_text(), re.DOTALL)[0], names := {})
    inputs = names["preprocess"](tifffile.imread(path := banded / "val/1/0.tif"))
    features = names["model"](inputs[None]).detach()
    np.testing.assert_allclose(features, model.embed(path).embeddings, atol=1e-4)


def test_it_is_reported_fine_tuned_and_continued(model, banded):
    assert main(["report", str(model.path), f"--data={banded}"]) == 0
    assert "show the bands 0, 2 and 4" in (model.path / "report.html").read_text()
    keys = ["max_epochs=1", "max_steps=1", "data.num_workers=0"]
    assert main(["transfer", str(model.path), "--task=classification", *keys]) == 0
    tuned = guess_solo.load(model.path / "block-0/classification")
    assert tuned.preprocess == model.preprocess
    again = options_for(banded)
    assert train("guess_cpu", *again).path == model.path
    with pytest.raises(InputError, match=r"another config \(.*data\.bands\.pick"):
        train("guess_cpu", *again, "data.bands.pick=[1]")


def test_an_image_with_other_bands_is_named(model, images):
    with pytest.raises(InputError, match=r"0\.png: It has 3 band\(s\), and 5 are expected"):
        model.embed(images / "val/red/0.png")


def test_picked_bands_are_colours_only_if_the_user_says_so(banded, tmp_path):
    options = [*shrunk(banded, tmp_path), "data.bands.pick=[3,0,4]", "data.bands.ranges=[0,4095]"]
    plain, coloured = (
        load_config("guess_cpu", [*options, *more]) for more in ([], ["data.bands.rgb=true"])
    )
    assert (plain.data.channels, plain.data.bands.ranges) == (3, [(0, 4095)] * 3)
    assert plain.augmentations[0].mean == pytest.approx((450 / 4095, 0.5, 0.5), abs=0.01)
    assert (
        not plain.augmentations[0].color_jitter.hue and coloured.augmentations[0].color_jitter.hue
    )
    assert not plain.augmentations[0].grayscale.prob and coloured.augmentations[0].grayscale.prob
    assert guess_solo.pretrain("guess_cpu", options).embed(banded / "val").embeddings.std(0).any()
    with pytest.raises(InputError, match="names band 5, and the images have bands 0 to 4"):
        load_config("guess_cpu", [*options, "name=other", "data.bands.pick=[5]"])


def test_missing_values_and_hot_pixels_spoil_neither_range_nor_batch(tmp_path):
    rng = np.random.default_rng(0)
    for index in range(16):
        values = rng.uniform(0, 3000, (130, 130)).astype(np.float32)
        values[:9], values[9:19], values[19:29], values[50, 50] = np.nan, -9999, -3.4e38, 1e9
        values[60, 60] = np.inf
        tifffile.imwrite(tmp_path / f"{index}.tif", values, extratags=[(42113, "s", 0, "-9999")])
    options = [
        o for o in shrunk(tmp_path, tmp_path / "runs") if "_path" not in o and "dataset" not in o
    ]
    model = guess_solo.pretrain("guess_cpu", options, tmp_path)
    [(low, high)] = model.preprocess.bands.ranges
    assert 0 <= low < 1 and 2999 < high < 6001
    assert np.isfinite(model.embed(tmp_path).embeddings).all()


@pytest.mark.parametrize("more", [["--minutes=0"], ["--minutes=0.1", "max_steps=2"]])
def test_a_pretrained_network_takes_the_bands(banded, networks, tmp_path, more):
    names = [f"--backbone={networks['teacher']}", f"--student={networks['student']}", "--size=32"]
    keys = ["data.bands.pick=[1,2]", "data.bands.ranges=[[40000,40110],[0,60000]]"]
    command = ["adapt", str(banded / "train"), f"--out={tmp_path}/run", *names, *more, *keys]
    assert main([*command, "data.num_workers=0"]) == 0 == main([*command, "data.num_workers=0"])
    model = guess_solo.load(tmp_path / "run")
    assert next(w for w in model.backbones[0].parameters() if w.ndim == 4).shape[1] == 2
    assert model.predict(banded / "val", banded / "train").vote.tolist() == [
        *"0" * 6,
        *"1" * 6,
        *"2" * 6,
    ]


def test_arrays_of_16_bits_are_measured_too(banded, tmp_path):
    values = np.stack([tifffile.imread(path) for path in sorted(banded.glob("train/0/*"))])
    options = [o for o in shrunk(banded, tmp_path) if "_path" not in o and "dataset" not in o]
    model = guess_solo.pretrain("barlow_twins_cpu", options, values)
    assert torch.equal(model.preprocess(values[0]), model.preprocess(banded / "train/0/0.tif"))
    with pytest.raises(InputError, match="1 edited"):
        guess_solo.pretrain("barlow_twins_cpu", options, np.r_[values[:-1], values[-1:] + 1])


@pytest.mark.parametrize(
    ("name", "write", "reason"),
    [
        ("a.tif", tiff(VALUES[..., 0]), "values span"),
        ("a.tif", tiff(VALUES[..., :3] * 4), "values span"),
        ("a.tif", tiff(VALUES[..., 0].astype(np.float32)), "values span"),
        ("a.png", png(VALUES[..., 0]), "values span"),
        ("a.png", png(VALUES[..., :3]), "values span"),
        ("a.jp2", jpeg_2000(VALUES[..., :3]), "values span"),
        ("a.tif", tiff(BYTES), "more bands"),
        ("a.tif", tiff(FIRST * 16), "more bands"),
    ],
)
def test_a_run_of_ordinary_pictures_classifies_no_file_that_it_would_see_wrongly(
    run, images, tmp_path, caplog, name, write, reason
):
    write(path := tmp_path / name)
    result = guess_solo.load(run).predict([path, images / "val"])
    assert result.skipped.tolist() == [str(path)] and reason in caplog.text


def test_it_takes_deep_pictures_that_fill_their_range_and_dark_ones_of_8_bits(run, tmp_path):
    tiff(VALUES[..., :3] * 16)(tmp_path / "a.tif")
    tiff(VALUES[..., 0].astype(np.float32) / 4096)(tmp_path / "b.tif")
    png(BYTES[..., :3] // 16)(tmp_path / "c.png")
    model = guess_solo.load(run)
    assert len(model.embed(tmp_path / "c.png").paths) == 1 and len(model.embed(tmp_path).paths) == 3
    with pytest.raises(InputError, match="values span"):
        model.embed(Image.fromarray(FIRST[0]))


def test_bytes_among_deeper_images_are_not_taken_for_black(model, tmp_path):
    tiff(VALUES.astype(np.uint8))(tmp_path / "a.tif")
    with pytest.raises(InputError, match="bytes reach 255"):
        model.embed(tmp_path / "a.tif")


def test_a_narrow_window_clips_and_refuses_nothing(networks, tmp_path):
    for index in range(4):
        tiff(np.pad(FIRST[index].astype(np.int16) - 1000, 9, constant_values=-1000))(
            tmp_path / f"{index}.tif"
        )
    chosen = {"backbone": networks["teacher"], "size": 32, "minutes": 0}
    model = guess_solo.adapt(
        tmp_path, tmp_path / "run", **chosen, overrides=["data.bands.ranges=[-160,240]"]
    )
    assert len(model.embed(tmp_path).paths) == 4

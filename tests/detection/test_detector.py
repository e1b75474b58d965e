import pytest
import torch
from torch import nn

from guess_solo.data.annotations import Sample
from guess_solo.data.preprocessing import Preprocessing
from guess_solo.detection.config import Transfer
from guess_solo.detection.detector import create_detector
from guess_solo.detection.loading import TrainingDataset
from guess_solo.detection.module import FineTuning, rate_factor
from guess_solo.detection.shapes import COLOURS, draw_samples
from guess_solo.detection.stages import split_backbone
from guess_solo.errors import InputError
from guess_solo.models.backbones import create_backbone

STEPS = Preprocessing(32, 32, (0.1, 0.2, 0.3), (0.4, 0.5, 0.6))


def config(protocol="shapes", **values):
    return Transfer.following(
        protocol, {"task": "segmentation", "data": {"train_path": "."}} | values
    )


@pytest.mark.parametrize("architecture", ["c4", "fpn"])
@pytest.mark.parametrize(("name", "stem"), [("narrow", "small"), ("resnet18", "solo")])
def test_every_pretrained_tensor_reaches_the_detector_and_learns(architecture, name, stem):
    backbone = create_backbone(name, 32, stem)
    before = {key: value.clone() for key, value in backbone.state_dict().items()}
    detector = create_detector(backbone, STEPS, 3, config(architecture=architecture, rois=4))
    own = {tensor.data_ptr(): tensor for tensor in detector.state_dict().values()}
    for key, tensor in backbone.state_dict().items():
        assert torch.equal(own[tensor.data_ptr()], before[key])
    assert (detector.transform.image_mean, detector.transform.image_std) == (STEPS.mean, STEPS.std)

    dataset = TrainingDataset(draw_samples(2, seed=0), list(COLOURS), with_masks=True)
    losses = FineTuning(detector, [], None)({"items": [dataset[0, 0], dataset[1, 1]]})
    sum(losses.values()).backward()
    assert len(losses) == 5 and all(p.grad is not None for p in detector.parameters())
    assert all(p.grad.any() for p in backbone.parameters())


@pytest.mark.parametrize("architecture", ["c4", "fpn"])
def test_half_precision_and_a_batch_without_objects(architecture):
    backbone = create_backbone("narrow", 32, "small", width=2)
    module = FineTuning(
        create_detector(backbone, STEPS, 3, config(architecture=architecture)), [], None
    )
    empty = Sample(draw_samples(1, seed=0)[0].image, (64, 64), [])
    batch = {"items": 2 * [TrainingDataset([empty], [], with_masks=True)[0, 0]]}
    with torch.autocast("cpu", torch.bfloat16):
        sum(module(batch).values()).backward()
        assert all(p.grad.isfinite().all() for p in module.parameters())
        assert all(buffer.isfinite().all() for buffer in module.buffers())
        [found, _] = module.eval()(batch)
    assert not torch.equal(found["boxes"], found["boxes"].bfloat16().float())


def test_resnet50_is_cut_as_c4_wants_it():
    with torch.device("meta"):
        backbone = create_backbone("resnet50", 224, "standard")
        stages = split_backbone(backbone)
    assert [stage[1:] for stage in stages] == [(256, 4), (512, 8), (1024, 16), (2048, 32)]
    detector = create_detector(backbone, STEPS, 20, config("voc"))
    assert (detector.roi_heads.side, detector.roi_heads.scale) == (14, 1 / 16)
    assert detector.rpn.anchor_generator.sizes[0] == [32, 64, 128, 256, 512]
    assert (detector.rpn.pre_nms_top_n(), detector.rpn.post_nms_top_n()) == (12_000, 2000)
    assert detector.transform.min_size[:2] == (480, 512)
    assert detector.eval().transform.min_size == (800,)


def test_a_backbone_that_would_lose_a_tensor_or_has_no_stages_is_refused():
    backbone = create_backbone("narrow", 32, "small")
    backbone.extra = nn.Linear(1, 1, bias=False)
    with pytest.raises(InputError, match=r"no place for the backbone's extra\.weight"):
        split_backbone(backbone)
    with pytest.raises(InputError, match="ResNet or narrow"):
        split_backbone(create_backbone("test_vit", 32, "small"))


def test_the_schedules():
    voc, coco = config("voc"), config("coco")
    assert (voc.batch_size, voc.max_steps, coco.max_steps) == (16, 24_000, 90_000)
    rates = [rate_factor(voc, step) for step in (0, 100, 17_999, 18_000, 22_000)]
    assert rates == pytest.approx([0.001, 1, 1, 0.1, 0.01])
    assert config("coco", max_steps=180_000).lr_drops == [120_000, 160_000]
    assert config("coco", max_steps=900).warmup_steps == 90
    with pytest.raises(InputError, match="cannot be shared by 3"):
        config(accumulate_grad_batches=3)

import pytest
import torch
from torchvision.models.resnet import BasicBlock, Bottleneck

from guess_solo.errors import InputError
from guess_solo.models.autoencoders import Autoencoder, VariationalAutoencoder
from guess_solo.models.sizes import sides
from guess_solo.solo.backbones import Architecture


def backbone(name, size, dataset="custom", **section):
    cfg = {
        "method": "guess",
        "backbone": {"name": name, **section},
        "data": {"dataset": dataset},
        "augmentations": [{"crop_size": size}],
    }
    return Architecture.of(cfg).build()


@pytest.mark.parametrize(
    ("name", "size", "features"),
    [
        ("narrow", 4, 256),
        ("narrow", 37, 256),
        ("narrow", (9, 40), 256),
        ("resnet18", (70, 33), 512),
        ("resnet18", 32, 512),
        ("resnet18", 97, 512),
        ("resnet50", 21, 2048),
        ("resnet50", 72, 2048),
        ("mobilenetv3_small_050", 50, 1024),  # Wider than its `num_features`.
        ("vit_tiny_patch16_224", 48, 192),
        ("deit_tiny_patch16_224.fb_in1k", 32, 192),
        ("convnext_atto", 33, 320),
        ("vit_tiny", 32, 192),  # solo-learn's
    ],
)
def test_any_backbone_autoencodes_any_size(name, size, features):
    network = backbone(name, size)
    assert network.num_features == features
    images = torch.randn(2, 3, *sides(size))
    autoencoder = Autoencoder(network, features, 8, images.shape[1:])
    encoding, output = autoencoder(images)
    assert encoding.latent.shape == (2, 8) and output.shape == images.shape
    output.sum().backward()
    assert all(p.grad is not None for p in autoencoder.parameters())  # DDP needs that.


@pytest.mark.parametrize(
    ("size", "section", "kernel", "padding"),
    [
        (64, {}, 3, 1),
        (65, {}, 7, 3),
        (32, {"stem": "standard"}, 7, 3),
        (32, {"stem": "solo"}, 3, 2),
        (32, {"dataset": "cifar10", "stem": "small"}, 3, 1),
        (32, {"dataset": "cifar10"}, 3, 2),  # As solo-learn's own script leaves the config.
    ],
)
def test_resnet_stem(size, section, kernel, padding):
    resnet = backbone("resnet18", size, **section)
    assert (resnet.conv1.kernel_size[0], resnet.conv1.padding[0]) == (kernel, padding)
    assert isinstance(resnet.maxpool, torch.nn.Identity) == (kernel == 3)


@pytest.mark.parametrize(("name", "kind"), [("resnet18", BasicBlock), ("resnet50", Bottleneck)])
def test_a_resnets_decoder_is_its_mirror_image(name, kind):
    encoder = backbone(name, 36)
    autoencoder, outputs, inputs = (
        Autoencoder(encoder, encoder.num_features, 8, (3, 36, 36)),
        [],
        [],
    )
    for block in filter(lambda module: isinstance(module, kind), encoder.modules()):
        block.register_forward_hook(lambda _, __, output: outputs.append(output.shape))
    for block in filter(lambda module: isinstance(module, kind), autoencoder.decoder.modules()):
        block.register_forward_pre_hook(lambda _, given: inputs.append(given[0].shape))
    autoencoder(torch.randn(2, 3, 36, 36))
    assert len(outputs) >= 8 and inputs == outputs[::-1]


def test_the_vae_samples_in_training_and_pays_its_divergence():
    torch.manual_seed(0)
    vae = VariationalAutoencoder(torch.nn.Flatten(), 48, 5, shape=(3, 4, 4), kl_weight=3)
    images = torch.randn(1, 3, 4, 4).expand(4000, -1, -1, -1)
    mean = vae.to_latent(images[0].flatten())
    deviation = (vae.to_log_variance(images[0].flatten()) / 2).exp()
    normal = torch.distributions.Normal
    divergence = torch.distributions.kl_divergence(normal(mean, deviation), normal(0, 1)).sum()

    latent, penalty = vae.encode(images)
    torch.testing.assert_close(latent.std(dim=0), deviation, rtol=0.05, atol=0)
    torch.testing.assert_close(penalty, 3 * divergence / 48)
    torch.testing.assert_close(vae.eval().encode(images).latent[0], mean)


@pytest.mark.parametrize(
    ("name", "section", "message"),
    [
        ("resnet-18", {}, "Did you mean resnet18"),
        ("resnet18.no_such_tag", {}, "resnet18.no_such_tag"),
        ("narrow", {"kwargs": {"widht": 3}}, "widht"),
        ("convnext_atto", {}, "for 8 px images"),
    ],
)
def test_refusals(name, section, message):
    with pytest.raises(InputError, match=message):
        backbone(name, 8, **section)

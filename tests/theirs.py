"""Files in the form that solo-learn's own script leaves them."""

import json

import torch

CIFAR10 = (0.4914, 0.4822, 0.4465), (0.2470, 0.2435, 0.2616)


def under(prefix, state):
    return {prefix + key: value for key, value in state.items()}


def save_as_their_script(folder, architecture, method="byol", dataset="custom", **view):
    """A checkpoint with random weights, and the args.json beside it."""
    folder.mkdir(exist_ok=True)
    state = under("momentum_backbone.", architecture.build().state_dict())
    state |= under("backbone.", architecture.build().state_dict())
    torch.save({"state_dict": state}, file := folder / f"{method}-0-ep=9.ckpt")
    arguments = {
        "method": method,
        "backbone": {"name": architecture.name, "kwargs": architecture.kwargs},
        "data": {"dataset": dataset},
        "augmentations": [{"crop_size": architecture.size, "num_crops": 2} | view],
    }
    (folder / "args.json").write_text(json.dumps(arguments))
    return file

"""Stand-ins for the Hub's networks: timm's smallest, with seeded weights in local files."""

import numpy as np
import safetensors.torch
import timm
import torch
from PIL import Image
from sklearn.datasets import load_digits


def write_network(folder, name):
    """As `NAME=FILE`."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        network = timm.create_model(name)
        for key, weight in network.named_parameters():
            if weight.ndim == 1 and key.endswith("weight"):
                torch.nn.init.ones_(weight)  # timm starts each residual branch at zero.
    safetensors.torch.save_file(network.state_dict(), folder / f"{name}.safetensors")
    return f"{name}={folder / name}.safetensors"


def write_digits(root, rows):
    """As a folder a class. Unlike plain colours, they tell a good network from a bad one."""
    digits = load_digits()
    for row in rows:
        (folder := root / f"digit {digits.target[row]}").mkdir(parents=True, exist_ok=True)
        Image.fromarray((digits.images[row] * 15).astype(np.uint8)).save(folder / f"{row}.png")
    return root

"""Runs vision transformers in 8 bits on a CPU, through ONNX Runtime."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from guess_solo.models.grids import Engine


def quantised_engine(network: nn.Module) -> Engine:
    """An 8-bit engine for a transformer. Each core takes whole images, which scales best."""
    import onnxruntime

    from guess_solo.models.quantised import quantised_graph

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    graph = quantised_graph(network).SerializeToString()
    session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])

    def one(image: np.ndarray) -> list[np.ndarray]:
        return session.run(None, {"image": np.ascontiguousarray(image[None])})

    def tokens(images: Tensor) -> tuple[Tensor, Tensor]:
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            middle, last = zip(*pool.map(one, images.numpy()), strict=True)
        return torch.from_numpy(np.concatenate(middle)), torch.from_numpy(np.concatenate(last))

    return tokens


def engines_for(
    networks: Iterable[nn.Module], build: Callable[[Any], Engine] = quantised_engine
) -> dict[nn.Module, Engine]:
    """An engine for each transformer inside these networks that can be quantised."""
    from guess_solo.models.quantised import can_be_quantised

    parts = {part for network in networks for part in network.modules()}
    return {part: build(part) for part in parts if can_be_quantised(part)}


@contextlib.contextmanager
def driven_by(engines: dict[nn.Module, Engine]) -> Iterator[None]:
    """Make `with_grids` use these engines for a while, and leave the modules as they were."""
    try:
        for network, engine in engines.items():
            vars(network)["engine"] = engine
        yield
    finally:
        for network in engines:
            vars(network).pop("engine", None)

"""A block, or the voting ensemble, as one ONNX file."""

import json
import logging
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from guess_solo.data.preprocessing import Preprocessing
from guess_solo.evaluation.protocols import Linear
from guess_solo.evaluation.vote import BORDA_PLACES, agreement, entropy, mean_probabilities
from guess_solo.heads.classifier import Classifier
from guess_solo.runs.files import replacing

if TYPE_CHECKING:
    from onnx import ModelProto

OUTPUTS = ("features", "vote", "agreement", "entropy", "probabilities")


class VotingGraph(nn.Module):
    def __init__(self, backbones: Sequence[nn.Module], linear: Linear | None) -> None:
        super().__init__()
        self.backbones, self.linear = nn.ModuleList(backbones), linear

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        blocks = [backbone(images) for backbone in self.backbones]
        features = torch.cat(blocks, dim=1)
        if self.linear is None:
            return (features,)
        logits = self.linear(torch.stack(blocks))
        vote, probabilities = vote_without_sorting(logits), mean_probabilities(logits)
        return features, vote, agreement(logits, vote), entropy(probabilities), probabilities


def vote_without_sorting(logits: Tensor) -> Tensor:
    """`majority_vote` in operations that ONNX has."""
    classes, left, places = torch.arange(logits.shape[2]), logits, []
    for _ in range(min(BORDA_PLACES, len(classes))):
        is_best = left.argmax(dim=2, keepdim=True) == classes
        places.append(is_best.float().sum(dim=0))
        left = left.masked_fill(is_best, -torch.inf)
    points = torch.stack([(BORDA_PLACES - k) * place for k, place in enumerate(places)]).sum(dim=0)

    scores = places[0]
    for tie_break in (points, mean_probabilities(logits)):
        scores = tie_break.masked_fill(scores < scores.amax(dim=1, keepdim=True), -1)
    return scores.argmax(dim=1)


def write_onnx(
    backbones: Sequence[nn.Module], classifier: Classifier | None, steps: Preprocessing, out: Path
) -> None:
    graph = VotingGraph(backbones, classifier.linear if classifier else None)
    outputs = OUTPUTS if classifier else OUTPUTS[:1]
    model = traced(graph, "images", torch.zeros(2, *steps.shape), {0: "batch"}, outputs)
    save(model, out, preprocessing=steps.described(), classes=classifier and classifier.classes)


def traced(
    graph: nn.Module, name: str, example: Tensor, free: dict[int, str], outputs: Sequence[str]
) -> "ModelProto":
    """With one input of this `name`, whose `free` dimensions may have any length."""
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        program = torch.onnx.export(
            graph.eval(),
            (example,),
            input_names=[name],
            output_names=outputs,
            dynamic_shapes=[free],
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    for node in program.model.graph:
        node.metadata_props.clear()  # Stack traces, with this machine's paths.
    return program.model_proto


def save(model: "ModelProto", out: Path, **metadata: object) -> None:
    for key, value in metadata.items():
        if value:
            model.metadata_props.add(key=key, value=json.dumps(value))
    with replacing(out) as draft:
        draft.write_bytes(model.SerializeToString())

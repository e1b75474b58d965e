"""A block, or the voting ensemble, as one ONNX file."""

import json
import logging
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from guess_solo.classify.classifier import Classifier
from guess_solo.classify.heads.anomalies import as_map, distances, strangeness
from guess_solo.classify.heads.head import Answers
from guess_solo.data.preprocessing import Preprocessing
from guess_solo.evaluation.vote import BORDA_PLACES, mean_probabilities
from guess_solo.features.encoder import undescribed
from guess_solo.models.teachers import grids_of

if TYPE_CHECKING:
    from onnx import ModelProto

ANSWER_OUTPUTS = ("probabilities", "confidence", "unfamiliar")
OUTPUTS: tuple[str, ...] = ("features", "vote", "agreement", "entropy", *ANSWER_OUTPUTS)
STRANGENESS_OUTPUTS = ("strangeness", "map")
OPSET = 20
"""The first opset in which strings can be joined."""


class VotingGraph(nn.Module):
    """Gives the `outputs`: the features, and what any classifier makes of them."""

    def __init__(self, backbones: Sequence[nn.Module], classifier: Classifier | None) -> None:
        super().__init__()
        self.backbones, self.classifier = nn.ModuleList(backbones), classifier
        self.outputs = OUTPUTS if classifier else OUTPUTS[:1]
        if classifier and classifier.trust:
            _ = classifier.trust.calibration  # It is fitted now, and not within the trace.
        if classifier and classifier.memory is not None:
            self.outputs = (*OUTPUTS[:1], *STRANGENESS_OUTPUTS)

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        blocks = [backbone(images) for backbone in self.backbones]
        features = torch.cat(blocks, dim=1)
        if self.classifier is None:
            return (features,)
        if (memory := self.classifier.memory) is not None:
            found = distances(grids_of(self.backbones[0], images).middle, memory)
            return features, strangeness(found), as_map(found)
        several, logits = self.classifier.is_multilabel, self.classifier.linear(torch.stack(blocks))
        answers = Answers.of(logits, several, vote_without_sorting)
        vote = answers.chosen if several else answers.chosen.float().argmax(dim=1)
        own = undescribed(blocks[0], getattr(self.backbones[0], "groups", ()))
        assert self.classifier.trust
        confidence, strange = self.classifier.trust.judge(answers, own)
        details = answers.agreement, answers.entropy, answers.probabilities
        return features, vote, *details, confidence, strange > 1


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


def batch_model(
    backbones: Sequence[nn.Module], classifier: Classifier | None, steps: Preprocessing
) -> "ModelProto":
    graph = VotingGraph(backbones, classifier)
    model = traced(graph, "images", torch.zeros(2, *steps.shape), {0: "batch"}, graph.outputs)
    return with_metadata(
        model, preprocessing=steps.described(), classes=classifier and classifier.classes
    )


def traced(
    graph: nn.Module,
    name: str,
    example: Tensor,
    free: dict[int, str],
    outputs: Sequence[str],
    opset: int = OPSET,
) -> "ModelProto":
    """Trace `graph` to ONNX, with one input whose `free` dimensions may have any length."""
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        program = torch.onnx.export(
            graph.eval(),
            (example,),
            input_names=[name],
            output_names=outputs,
            dynamic_shapes=[free],
            opset_version=opset,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    for node in program.model.graph:
        node.metadata_props.clear()  # Stack traces, with this machine's paths.
    return program.model_proto


def with_metadata(model: "ModelProto", **metadata: object) -> "ModelProto":
    for key, value in metadata.items():
        if value:
            model.metadata_props.add(key=key, value=json.dumps(value))
    return model

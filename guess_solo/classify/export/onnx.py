"""A block, or the voting ensemble, as one ONNX file."""

import json
import logging
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from guess_solo.classify.classifier import Classifier
from guess_solo.classify.close_ups import WithCloseUp
from guess_solo.classify.heads.anomalies import anomaly_score, as_map, patch_distances
from guess_solo.classify.heads.head import Answers
from guess_solo.data.preprocessing import Preprocessing
from guess_solo.evaluation.vote import BORDA_PLACES, mean_probabilities
from guess_solo.features.encoder import undescribed
from guess_solo.models.quantised import IR_VERSION, OLDEST_RUNTIME, OPSET
from guess_solo.models.teachers import grids_of

if TYPE_CHECKING:
    from onnx import ModelProto

ANSWER_OUTPUTS = ("probabilities", "confidence", "unfamiliar")
OUTPUTS: tuple[str, ...] = ("features", "vote", "agreement", "entropy", *ANSWER_OUTPUTS)
STRANGENESS_OUTPUTS = ("strangeness", "map")


class VotingGraph(nn.Module):
    """Gives the `outputs`: the features, and what any classifier makes of them.

    A `cut` adds a last output: `accepted` or, with labels of one class, `is_anomaly`.
    """

    def __init__(
        self,
        backbones: Sequence[nn.Module],
        classifier: Classifier | None,
        cut: float | None = None,
    ) -> None:
        super().__init__()
        self.backbones = nn.ModuleList(backbones)
        self.classifier, self.cut = classifier, cut
        self.outputs = OUTPUTS if classifier else ("features",)
        if classifier and classifier.trust:
            _ = classifier.trust.calibration  # It is fitted now, and not within the trace.
        if classifier and classifier.memory is not None:
            self.outputs = ("features", *STRANGENESS_OUTPUTS)
        if cut is not None:
            self.outputs += ("accepted",) if "vote" in self.outputs else ("is_anomaly",)

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        blocks = [backbone(images) for backbone in self.backbones]
        features = torch.cat(blocks, dim=1)
        if isinstance(first := self.backbones[0], WithCloseUp):
            blocks = [features[:, : sum(first.groups)]]
            features = features[:, : first.described.num_features]
        if self.classifier is None:
            return (features,)
        if self.classifier.memory is not None:
            patches = grids_of(self.backbones[0], images).middle
            distances = patch_distances(patches, self.classifier.memory)
            score = anomaly_score(distances)
            decisions = [] if self.cut is None else [score > self.cut]
            return features, score, as_map(distances), *decisions

        is_multilabel = self.classifier.is_multilabel
        logits = self.classifier.linear(torch.stack(blocks))
        answers = Answers.of(logits, is_multilabel, vote_without_sorting)
        vote = answers.chosen if is_multilabel else answers.chosen.float().argmax(dim=1)
        own_features = undescribed(blocks[0], getattr(self.backbones[0], "groups", ()))
        assert self.classifier.trust
        confidence, ood_score = self.classifier.trust.judge(answers, own_features)
        decisions = [] if self.cut is None else [(confidence >= self.cut) & (ood_score <= 1)]
        return (
            features,
            vote,
            answers.agreement,
            answers.entropy,
            answers.probabilities,
            confidence,
            ood_score > 1,
            *decisions,
        )


def vote_without_sorting(logits: Tensor) -> Tensor:
    """`majority_vote` in operations that ONNX has. Borda points, then probabilities, break ties."""
    classes = torch.arange(logits.shape[2])
    remaining = logits
    votes_by_place = []
    for _ in range(min(BORDA_PLACES, len(classes))):
        is_best = remaining.argmax(dim=2, keepdim=True) == classes
        votes_by_place.append(is_best.float().sum(dim=0))
        remaining = remaining.masked_fill(is_best, -torch.inf)
    points = [(BORDA_PLACES - place) * votes for place, votes in enumerate(votes_by_place)]
    borda_points = torch.stack(points).sum(dim=0)

    scores = votes_by_place[0]
    for tie_break in (borda_points, mean_probabilities(logits)):
        is_beaten = scores < scores.amax(dim=1, keepdim=True)
        scores = tie_break.masked_fill(is_beaten, -1)
    return scores.argmax(dim=1)


def batch_model(
    backbones: Sequence[nn.Module],
    classifier: Classifier | None,
    steps: Preprocessing,
    cut: float | None = None,
) -> "ModelProto":
    """The ONNX model for a batch of preprocessed images. The metadata describes the `steps`."""
    graph = VotingGraph(backbones, classifier, cut)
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
            opset_version=OPSET,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    for node in program.model.graph:
        node.metadata_props.clear()  # Stack traces, with this machine's paths.
    program.model.ir_version = IR_VERSION
    return with_metadata(program.model_proto, onnxruntime=f">={OLDEST_RUNTIME}")


def with_metadata(model: "ModelProto", **metadata: object) -> "ModelProto":
    """Add each value that is not empty to the model's metadata, as JSON."""
    for key, value in metadata.items():
        if value:
            model.metadata_props.add(key=key, value=json.dumps(value))
    return model

import pytest

from guess_solo.data.annotations import Annotation, Sample
from guess_solo.detection import metrics
from guess_solo.detection.metrics import Found
from guess_solo.detection.shapes import draw_samples

RULES = {
    "11-point": metrics.voc_precisions,
    "all-point": lambda *both: metrics.voc_precisions(*both, metrics.all_point),
    "COCO": lambda *both: metrics.coco_precisions(*both, "bbox"),
}


def cat(left, width=10, **flags):
    return Annotation("cat", (left, 0, left + width, 10), **flags)


def score(rule, truth, found):
    ranked = [Found(annotation, 1 - place / 100) for place, annotation in enumerate(found)]
    return metrics.summarise(RULES[rule]([Sample(None, (200, 10), truth)], [ranked]))


@pytest.mark.parametrize("rule", RULES)
def test_the_truth_scores_100_and_nothing_scores_0(rule):
    samples = draw_samples(12, seed=0)
    truth = [[Found(annotation, 0.9) for annotation in sample.annotations] for sample in samples]
    for found, expected in ((truth, 100), ([[]] * 12, 0)):
        masks = metrics.coco_precisions(samples, found, "segm")
        scores = metrics.summarise(RULES[rule](samples, found), masks)
        keys = ("ap", "ap50", "ap75", "mask_ap", "mask_ap50")
        assert [scores[key] for key in keys] == pytest.approx(5 * [expected])


# Four cats. Ranked: hit, the same cat again, hit, miss, hit. So the precision is 1 up to a recall
# of 1/4, 2/3 up to 1/2, 3/5 up to 3/4, and 0 beyond.
@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ("11-point", (3 * 1 + 3 * 2 / 3 + 2 * 3 / 5) / 11),
        ("all-point", (1 + 2 / 3 + 3 / 5) / 4),
        ("COCO", (26 * 1 + 25 * 2 / 3 + 25 * 3 / 5) / 101),
    ],
)
def test_a_case_worked_out_on_paper(rule, expected):
    truth, found = [cat(0), cat(20), cat(40), cat(60)], [cat(0), cat(0), cat(20), cat(90), cat(40)]
    assert score(rule, truth, found)["ap50"] == pytest.approx(100 * expected)


@pytest.mark.parametrize("rule", RULES)
def test_an_overlap_of_072_passes_five_thresholds(rule):
    scores = score(rule, [cat(0, 100)], [cat(0, 72)])
    assert [scores[key] for key in ("ap", "ap50", "ap75")] == pytest.approx([50, 100, 0])


def test_difficult_objects_are_ignored_by_ordinary_overlap_and_crowds_by_their_own():
    difficult, crowd = (
        [cat(0), cat(50, 100, **{key: True})] for key in ("is_difficult", "is_crowd")
    )
    whole, inside = [cat(50, 100), cat(50, 100), cat(0)], [cat(60), cat(0)]
    assert score("all-point", difficult, whole)["ap"] == 100
    assert score("all-point", difficult, inside)["ap"] == 50
    assert score("COCO", crowd, inside)["ap"] == pytest.approx(100)


@pytest.mark.parametrize("rule", RULES)
def test_a_false_alarm_in_an_empty_image_counts_and_an_absent_class_does_not(rule):
    samples = [Sample(None, (99, 10), annotations) for annotations in ([cat(0)], [])]
    found = [[Found(cat(0), 0.5), Found(Annotation("dog", cat(0).box), 1)], [Found(cat(0), 0.9)]]
    scores = metrics.summarise(RULES[rule](samples, found))
    assert scores["ap"] == pytest.approx(50) and list(scores["classes"]) == ["cat"]

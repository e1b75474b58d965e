import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from guess_solo.evaluation import majority_vote
from guess_solo.evaluation.scores import score_ensemble
from guess_solo.evaluation.vote import mean_probabilities, rank_by_vote


def ballots(*orders, top_bonus=None):
    """Logits for one image from each block's order of the classes, best first."""
    logits = torch.zeros(len(orders), 1, len(orders[0]))
    for block, order in enumerate(orders):
        logits[block, 0, list(order)] = -0.1 * torch.arange(len(order))
        logits[block, 0, order[0]] += top_bonus[block] if top_bonus else 0
    return logits


def test_a_majority_beats_points_and_confidence():
    # Votes: class 2 has two and class 0 one. Points: class 2 has 10 and class 0 has 13.
    logits = ballots(
        (2, 0, 1, 3, 4, 5), (2, 0, 1, 3, 4, 5), (0, 1, 3, 4, 5, 2), top_bonus=(0, 0, 9)
    )
    assert mean_probabilities(logits).argmax() == 0
    assert majority_vote(logits).tolist() == [2]


def test_a_tie_goes_to_borda_points_before_confidence():
    # One vote each. Points: class 0 has 5+3+3, class 1 has 3+5+4, class 2 has 4+4+5.
    logits = ballots(
        (0, 2, 1, 3, 4, 5), (1, 2, 0, 3, 4, 5), (2, 1, 0, 3, 4, 5), top_bonus=(9, 0, 0)
    )
    assert rank_by_vote(logits).tolist() == [[2, 1, 0, 3, 4, 5]]


def test_only_the_tied_classes_can_win():
    # Class 5 has no vote but 12 points. Of the tied, class 1 has 3+5, and 0 and 2 have 5 each.
    logits = ballots((0, 5, 1, 3, 4, 6, 2), (1, 5, 3, 4, 6, 0, 2), (2, 5, 3, 4, 6, 0, 1))
    assert majority_vote(logits).tolist() == [1]


def test_fifth_place_earns_a_point_and_sixth_none():
    # Class 0 has 5+0 points and class 1 has 1+5.
    fifth = ballots((0, 2, 3, 4, 1, 5, 6), (1, 2, 3, 4, 5, 0, 6), top_bonus=(9, 0))
    assert majority_vote(fifth).tolist() == [1]
    # Sixth place counts no more than seventh, so both have 5 points and confidence decides.
    sixth = ballots((0, 2, 3, 4, 5, 1, 6), (1, 2, 3, 4, 5, 6, 0), top_bonus=(9, 0))
    assert majority_vote(sixth).tolist() == [0]


def test_equal_points_go_to_the_mean_probability_not_the_mean_logit():
    # One vote and 9 points each. Class 1 has the higher mean probability, 0.4 against 0.375,
    # and class 0 the higher mean logit, since 0.45 x 0.3 > 0.2 x 0.6.
    probabilities = torch.tensor([[[0.45, 0.2, 0.18, 0.17]], [[0.3, 0.6, 0.06, 0.04]]])
    assert majority_vote(probabilities.log()).tolist() == [1]


def test_a_perfect_tie_goes_to_the_first_class():
    assert majority_vote(ballots((1, 0), (0, 1))).tolist() == [0]


@given(m=st.integers(1, 6), classes=st.integers(1, 9), seed=st.integers(0, 1000))
def test_against_the_rule_in_plain_python(m, classes, seed):
    logits = torch.randn(m, 20, classes, generator=torch.Generator().manual_seed(seed))

    def winner(blocks):
        tops = [block.argsort(descending=True).tolist()[:5] for block in blocks]
        return max(
            range(classes),
            key=lambda c: (
                sum(top[0] == c for top in tops),
                sum(5 - top.index(c) for top in tops if c in top),
                blocks.softmax(dim=1)[:, c].mean(),
            ),
        )

    assert majority_vote(logits).tolist() == [winner(blocks) for blocks in logits.unbind(dim=1)]


@pytest.mark.parametrize(
    ("logits", "message"),
    [
        (torch.zeros(4, 3), "M x N x classes"),
        (torch.zeros(0, 4, 3), "M x N x classes"),
        (torch.full((1, 1, 2), torch.nan), "NaN"),
    ],
)
def test_bad_logits_are_refused(logits, message):
    with pytest.raises(ValueError, match=message):
        majority_vote(logits)


def test_scores_of_a_worked_case():
    # The label is 0 for both images. Image 1: blocks 0 and 1 are right, and block 2 is sure and
    # wrong. Image 2: all are wrong, and only block 0 has the label in its top five.
    first = ballots(*[(0, 1, 2, 3, 4, 5)] * 2, (1, 0, 2, 3, 4, 5), top_bonus=(0, 0, 9))
    second = ballots((1, 2, 3, 4, 0, 5), *[(1, 2, 3, 4, 5, 0)] * 2)
    assert score_ensemble(torch.cat([first, second], dim=1), torch.tensor([0, 0])) == {
        "blocks": [50, 50, 0],
        "vote": 50,
        "mean_probability": 0,
        "top5": {"blocks": [100, 50, 50], "vote": 50, "mean_probability": 50},
    }

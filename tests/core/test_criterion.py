import numpy as np
import pytest
import torch
from sklearn.metrics import accuracy_score

from zqba.core.criterion import MISCLASSIFICATION


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("scale", [1e-30, 1, 1e30])
def test_correct_means_what_argmax_says_even_where_scores_tie(seed, scale):
    random = np.random.default_rng(seed)
    logits = torch.from_numpy(random.integers(-1, 2, (200, 4)) * scale).float()
    labels = torch.from_numpy(random.integers(4, size=200))
    correct = MISCLASSIFICATION.is_correct(logits, labels)
    assert torch.equal(correct, logits.argmax(dim=1) == labels)
    assert correct.double().mean() == accuracy_score(labels, logits.numpy().argmax(axis=1))


def test_the_margin_is_the_lead_over_the_best_rival():
    logits = torch.tensor([[1.0, 4.0, 2.5], [1.0, 4.0, 2.5]])
    assert MISCLASSIFICATION.margin(logits, torch.tensor([1, 0])).tolist() == [1.5, -3]


def test_the_smooth_margin_is_the_log_odds_of_the_label():
    logits, labels = (
        torch.randn(9, 5, generator=torch.Generator().manual_seed(0)),
        torch.arange(9) % 5,
    )
    probability = logits.softmax(dim=1)[range(9), labels]
    assert torch.allclose(
        MISCLASSIFICATION.smooth_margin(logits, labels), probability.logit(), atol=1e-5
    )

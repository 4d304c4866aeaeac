"""The intervals hold what they claim, in seeded simulations."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import roc_auc_score

from anodetect.conformal import intervals
from anodetect.conformal.calibration import Calibration
from anodetect.conformal.intervals import Uncertain
from anodetect.conformal.scatter import BetaLaw, observed_rates
from anodetect.conformal.sizes import Guarantee


def auroc(scores, labels, units=None):
    units = np.arange(len(scores)) if units is None else units
    return intervals.auroc(scores, labels, units, len(scores))


def test_auroc_and_its_variance_are_delongs():
    rng, labels = np.random.default_rng(0), np.arange(300) < 100
    scores = rng.integers(8, size=300) + 2.0 * labels
    wins = (np.sign(scores[:100, None] - scores[100:]) + 1) / 2
    found = auroc(scores, labels)
    assert found.value == pytest.approx(roc_auc_score(labels, scores))
    assert found.influence @ found.influence == pytest.approx(wins.mean(1).var() / 100 + wins.mean(0).var() / 200)


@pytest.mark.parametrize("found", [0, 170, 200])
def test_the_detection_rates_interval_is_wilsons(found):
    estimate = intervals.detection(np.arange(200) < found, np.ones(200), np.arange(200), 200)
    expected = stats.binomtest(found, 200).proportion_ci(method="wilson")
    assert intervals.around(estimate) == pytest.approx(list(expected), abs=0.002)


@pytest.mark.parametrize(("objects", "copies", "shift"), [(300, 1, 1), (30, 1, 2.5), (40, 6, 1)])
def test_aurocs_interval_covers_the_truth(objects, copies, shift):
    rng, truth, covered = np.random.default_rng(0), stats.norm.cdf(shift / 2**0.5), []
    units = np.arange(objects).repeat(copies)
    for _ in range(600):
        scores = rng.normal(size=objects)[units] + shift * (labels := units < objects // 3)
        low, high = intervals.around(auroc(scores, labels, units))
        covered.append(low <= truth <= high)
    assert 0.92 < np.mean(covered) < 0.995


@pytest.mark.parametrize(
    ("gain", "luck", "least", "most"), [(0, 0, 0.01, 0.075), (0, 0.3, 0.01, 0.11), (0.15, 0, 0.9, 1)]
)
def test_a_paired_difference_is_claimed_only_where_there_is_one(gain, luck, least, most):
    """Unpaired, the gain would be lost in the spread of the samples. `luck` is what a seed does to a method."""
    rng, labels, claimed = np.random.default_rng(0), np.arange(400) < 200, []
    for _ in range(300):
        shared = rng.normal(size=400) + labels
        first, second = (shared + 0.2 * rng.normal(size=400) + own * labels for own in (gain, 0))
        seeds = [auroc(first + luck * rng.normal() * labels, labels) - auroc(second, labels) for _ in range(4)]
        low, high = (difference := Uncertain.over(seeds)).difference_interval()
        claimed.append(difference.p_value() < 0.05)
        assert claimed[-1] != (low <= 0 <= high)
    assert least <= np.mean(claimed) <= most


@pytest.mark.parametrize(("n", "anomalies"), [(192, 90), (1000, 5000)])
def test_a_lucky_threshold_does_not_make_a_method_better(n, anomalies):
    rng = np.random.default_rng(0)

    def detected():
        p = Calibration(rng.normal(size=n)).p_values(rng.normal(1.5, size=anomalies))
        found = intervals.detection(p <= 0.05, np.ones(anomalies), np.arange(anomalies), anomalies)
        return replace(found, threshold_error=intervals.threshold_error(p, 0.05, n))

    claimed = [Uncertain.over([detected() - detected()]).p_value() < 0.05 for _ in range(300)]
    assert 0.01 < np.mean(claimed) < 0.09


def test_holm():
    assert intervals.holm([0.04, 0.01, 0.03, 0.6]) == pytest.approx([0.09, 0.04, 0.09, 0.6])


@pytest.mark.parametrize("guarantee", [Guarantee(0.05), Guarantee(0.1, confidence=0.9)])
def test_drawn_calibration_sets_flag_as_a_model_does_and_follow_the_beta_law(guarantee):
    rng, law = np.random.default_rng(0), BetaLaw.of(guarantee, 99)
    pool, normal = rng.normal(size=(2, 100_000))
    rate = Calibration(pool[:99]).decide(normal, guarantee).flagged.mean()
    assert np.median(observed_rates(pool[:100], normal, 99, law.rank, rng)[1]) == pytest.approx(rate, abs=0.005)
    for rates in observed_rates(pool, normal, 99, law.rank, rng):
        assert stats.kstest(rates, law.below).statistic < 0.06
    assert observed_rates(pool[:400], normal, 99, law.rank, rng)[0].mean() == pytest.approx(law.mean, rel=0.05)
    assert law.below(law.quantiles([0.05, 0.95])) == pytest.approx([0.05, 0.95])

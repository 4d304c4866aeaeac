import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import average_precision_score, roc_auc_score, roc_curve

import anodetect
from anodetect import AnodetectError
from anodetect.conformal import batch, metrics
from anodetect.conformal.calibration import Calibration
from anodetect.conformal.rates import roc
from anodetect.conformal.sizes import Guarantee, chance_range, smallest_alpha

P = np.array([0.001, 0.008, 0.012, 0.028, 0.035, 0.041, 0.2, 0.3, 0.6, 0.9])


def test_p_value_is_the_rank_among_calibration_scores():
    p = Calibration(np.array([1.0, 2.0, 2.0, 3.0])).p_values(np.array([0.0, 2.0, 2.5, 9.0]))
    assert p.tolist() == [1.0, 0.8, 0.4, 0.2]


def test_each_group_counts_once():
    calibration = Calibration(np.array([1.0, 3.0, 5.0, 4.0]), groups=np.array(["a", "a", "a", "b"]))
    assert calibration.p_values(np.array([0.0, 2.0, 4.5, 6.0])) == pytest.approx(
        [1, (2 + 2 / 3) / 3, (1 + 1 / 3) / 3, 1 / 3]
    )


@pytest.mark.parametrize("n", [19, 39, 99, 179, 999, 1000])
@pytest.mark.parametrize("alpha", [0.05, 0.07, 0.29])
def test_flagged_ranks_are_exact(n, alpha):
    flagged = Calibration(np.arange(n, dtype=float)).decide(np.arange(n + 1) - 0.5, Guarantee(alpha)).flagged
    assert flagged.sum() == Guarantee(alpha).largest_rank(n) == (n + 1) * round(100 * alpha) // 100


@pytest.mark.parametrize("levels", [None, 3, 30])
def test_p_values_are_valid_with_and_without_ties(levels):
    rng = np.random.default_rng(0)
    scores = rng.normal(size=(3000, 40)) if levels is None else rng.integers(levels, size=(3000, 40)).astype(float)
    p = np.array([Calibration(row[1:]).p_values(row[:1])[0] for row in scores])
    for alpha in (0.05, 0.1, 0.5):
        error = 3 * np.sqrt(alpha * (1 - alpha) / len(p))
        assert (p <= alpha).mean() <= alpha + error
        assert levels or (p <= alpha).mean() >= alpha - error


def test_grouped_p_values_are_valid_where_plain_ones_are_not():
    rng, grouped, plain = np.random.default_rng(0), [], []
    for _ in range(1500):
        level = rng.normal(size=40)
        groups = np.repeat(np.arange(39), np.where(level[1:] < 0, 8, 1))  # easy objects are photographed more often
        scores = level[1:][groups] + 0.1 * rng.normal(size=len(groups))
        grouped.append(Calibration(scores, groups).p_values(level[:1])[0] <= 0.05)
        plain.append(Calibration(scores).p_values(level[:1])[0] <= 0.05)
    assert np.mean(grouped) < 0.065 < 0.12 < np.mean(plain)


def test_scores_equal_up_to_rounding_tie():
    model = anodetect.calibrate(lambda x: x, np.r_[np.linspace(0, 0.5, 70), np.ones(30)].astype(np.float32))
    assert model.flag(np.float32([1 + 2e-7, 1.01])).tolist() == [False, True]


@pytest.mark.parametrize(("n", "rank", "confident"), [(1000, 50, 41), (100, 5, 2)])
def test_largest_ranks(n, rank, confident):
    assert (Guarantee(0.05).largest_rank(n), Guarantee(0.05, 0.9).largest_rank(n)) == (rank, confident)


@pytest.mark.parametrize(
    ("alpha", "confidence", "n"), [(0.05, 0.9, 45), (0.05, 0.95, 59), (0.01, 0.95, 299), (0.05, None, 19)]
)
def test_samples_needed_is_the_smallest_set_that_can_flag(alpha, confidence, n):
    guarantee = Guarantee(alpha, confidence)
    assert (guarantee.samples_needed, guarantee.largest_rank(n - 1), guarantee.largest_rank(n)) == (n, 0, 1)
    assert Guarantee(smallest_alpha(n, confidence), confidence).largest_rank(n) == 1


def test_chance_range():
    assert chance_range(Guarantee(0.05), [(1000, 1000)]) == (0.035, 0.067)
    assert chance_range(Guarantee(0.05), [(1000, 200_000)]) == pytest.approx((0.039164, 0.061759), abs=1e-4)
    assert chance_range(Guarantee(0.05), [(100, 200_000)]) == pytest.approx((0.019906, 0.089196), abs=1e-4)
    assert chance_range(Guarantee(0.01), [(50, 100)]) == (0, 0)


def test_the_chance_range_of_strata_is_that_of_their_summed_counts():
    draws = sum(
        stats.betabinom.rvs(m, a, b, size=200_000, random_state=m) for m, a, b in ((300, 4, 36), (700, 20, 180))
    )
    expected = np.quantile(draws, [0.05, 0.95]) / 1000
    assert chance_range(Guarantee(0.1), [(39, 300), (199, 700), (50, 0)]) == pytest.approx(expected, abs=0.0011)


def test_roc_points_lie_on_the_exact_curve():
    rng = np.random.default_rng(0)
    normal, anomalous = rng.normal(size=500).round(1), rng.normal(1, size=300).round(1)
    exact = roc_curve(np.arange(800) >= 500, np.append(normal, anomalous), drop_intermediate=False)[:2]
    points = np.column_stack(roc(normal, anomalous, 40)).round(9).tolist()
    assert len(points) > 30 and (points[0], points[-1]) == ([0, 0], [1, 1])
    assert all(point in np.column_stack(exact).round(9).tolist() for point in points)


def test_confidence_bounds_the_rate_of_each_calibration_set():
    rng, grid = np.random.default_rng(0), np.linspace(0, 1, 2001)
    sets = [Calibration(rng.random(200)) for _ in range(400)]
    kept = [
        np.mean([c.decide(grid, g).flagged.mean() <= 0.05 for c in sets])
        for g in (Guarantee(0.05, 0.9), Guarantee(0.05))
    ]
    assert kept[0] >= 0.9 > 0.65 > kept[1]


def test_benjamini_hochberg_and_storey():
    assert (batch.benjamini_hochberg(P, 0.05) >= P).sum() == 3
    assert batch.normal_share(P) == pytest.approx(0.6)
    assert (batch.storey_benjamini_hochberg(P, 0.05) >= P).sum() == 6


def test_false_discovery_rate_is_kept_with_power():
    rng, false_shares, found = np.random.default_rng(0), [], []
    for _ in range(400):
        scores = np.r_[rng.normal(size=80), rng.normal(3.5, size=20)]
        flagged = Calibration(rng.normal(size=500)).decide(scores, Guarantee(0.05, fdr=0.1)).flagged
        false_shares.append(flagged[:80].sum() / max(1, flagged.sum()))
        found.append(flagged[80:].mean())
    assert 0.07 < np.mean(false_shares) < 0.11 and np.mean(found) > 0.85


def test_fdr_says_when_it_has_no_power(caplog):
    scores = np.r_[np.linspace(-2, 2, 99), 50]
    assert not Calibration(np.linspace(-2, 2.1, 30)).decide(scores, Guarantee(0.05, fdr=0.1)).flagged.any()
    assert "too small to give fdr=0.1 power" in caplog.text


def test_batch_p_value_has_the_known_critical_value():
    assert batch.shift_p_value(np.full(100, np.exp(-248.075 / 200)), 1.0) == pytest.approx(0.05, abs=1e-4)


@pytest.mark.parametrize("copies", [1, 5])
def test_batch_p_value_is_valid(copies):
    rng, groups = np.random.default_rng(0), np.repeat(np.arange(100), copies)
    p = [
        Calibration(rng.normal(size=100)).batch_p_value(rng.normal(size=100)[groups], groups=groups)
        for _ in range(1000)
    ]
    assert 0.005 < np.mean(np.array(p) <= 0.05) < 0.07
    assert Calibration(rng.normal(size=100)).batch_p_value(rng.normal(1, size=100)) < 1e-4


def test_strata_each_keep_the_rate():
    rng, strata = np.random.default_rng(0), np.repeat(["calm", "wild"], 2000)
    draw = lambda: rng.normal(size=4000) * np.where(strata == "wild", 5, 1)  # noqa: E731
    model = anodetect.calibrate(np.abs, draw(), strata=strata)
    flagged = model.flag(draw(), strata=strata)
    assert flagged[:2000].mean() == pytest.approx(0.05, abs=0.02) and flagged[2000:].mean() == pytest.approx(
        0.05, abs=0.02
    )
    with pytest.raises(AnodetectError, match="Stratum 'new' has no calibration"):
        model.flag(np.zeros(1), strata=["new"])
    with pytest.raises(AnodetectError, match="give strata="):
        model.flag(np.zeros(1))


@pytest.mark.parametrize(
    ("scores", "options", "message"),
    [
        ([1.0], {"alpha": 0.01}, "30 calibration samples, too few ever to flag at alpha=0.01, which needs 99"),
        ([1.0], {"confidence": 0.9}, "needs 45"),
        ([1.0], {"alpha": 5}, "between 0 and 1"),
        ([1.0], {"confidence": 0.9, "fdr": 0.1}, "cannot be used together"),
        ([1.0, np.nan], {}, "Sample 1 has the score nan"),
    ],
)
def test_nonsense_is_refused(scores, options, message):
    with pytest.raises(AnodetectError, match=message):
        anodetect.calibrate(np.asarray, np.arange(30.0)).flag(scores, **options)


def test_ranking_metrics_survive_large_scores_and_ties():
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=500)
    scores = 100 + (2 * labels + rng.normal(size=500)).round(1)
    expected = {"auroc": roc_auc_score(labels, scores), "average_precision": average_precision_score(labels, scores)}
    assert metrics.ranking(scores, labels) == pytest.approx(expected, abs=1e-6)
    bins = stats.rankdata(scores, "dense")
    counts = [np.bincount(bins[labels == label], minlength=bins.max() + 1) for label in (0, 1)]
    assert metrics.binned_auroc(*counts) == pytest.approx(expected["auroc"])

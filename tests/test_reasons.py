"""The reasons for a flagged table row are true."""

import numpy as np
import pandas as pd
import pytest
from conftest import readings

import anodetect
from anodetect.config.compose import defaults
from anodetect.detectors import registered
from anodetect.model.reasons import reasons

ON_TABLES = [
    name for name in registered() if "table" in defaults(model=name)["model"].get("default_features", ["table"])
]


def blamed(model, rows):
    """With the check that each option, typed into its row, lets the model pass it."""
    flagged = model.flag(rows := rows.reset_index(drop=True))
    found = reasons(model, model.samples(model.open(rows))[flagged], model.guarantee)
    options = found.dropna(subset="option").groupby(["row", "option"])
    typed = [dict(rows.loc[row]) | dict(zip(own["column"], own["expected"], strict=True)) for (row, _), own in options]
    assert not model.flag(typed).any()
    assert model.p_values(typed) == pytest.approx(options["p_value_after"].first().to_numpy(), abs=0.03)
    return found


def machine(n, seed):
    rng = np.random.default_rng(seed)
    load, noise = rng.uniform(size=n), rng.normal(size=(5, n))
    following = {
        "load": 100 * load + 2 * noise[0],
        "heat": 50 + 30 * load**2 + noise[1],
        "amps": 8 * load + noise[2] / 4,
    }
    return pd.DataFrame(following | {"flow": 30 + 3 * noise[3], "noise": noise[4]}).round(2)


@pytest.fixture(scope="module")
def model():
    return anodetect.fit(machine(3000, 0))


@pytest.mark.parametrize("name", ON_TABLES)
def test_the_column_with_a_spike_is_named_first(name):
    new = pd.DataFrame({"temperature": 70.0, "pressure": [4000.0, 1500], "vibration": [0.04, 0.5], "line": "north"})
    steps = {"model.steps": 150} if "steps" in defaults(model=name)["model"] else {}
    model = anodetect.fit(readings(500), name, alpha=0.5 if name == "iforest" else 0.1, overrides=steps)
    first = blamed(model, new).groupby("row").first()
    assert first["column"].tolist() == ["pressure", "vibration"] and first["value"].tolist() == ["4000", "0.5"]
    assert 1200 < float(first["expected"][0]) < 2200


def test_too_much_heat_for_the_load_is_blamed_on_the_heat_alone(model):
    good = machine(100, 1)
    found = blamed(model, good.assign(heat=good["heat"] + 10))
    alone = found[found.groupby("row")["column"].transform("size") == 1]
    assert len(alone) > 85 and (alone["column"] == "heat").all()
    assert (alone["expected"].astype(float) - good["heat"][alone["row"]].to_numpy()).abs().median() < 1.5


def test_the_right_column_comes_first(model):
    values, rng = machine(300, 2).to_numpy(copy=True), np.random.default_rng(0)
    faulty = rng.integers(5, size=300)
    values[np.arange(300), faulty] += rng.choice([-8, 8], 300) * np.array([2.5, 1, 0.3, 3, 1])[faulty]
    first = blamed(model, pd.DataFrame(values, columns=list(machine(1, 0)))).groupby("row")["column"].first()
    assert len(first) > 270 and (first == machine(1, 0).columns[faulty[first.index]]).mean() > 0.9


@pytest.mark.parametrize("name", ["auto", "knn", "mahalanobis"])
def test_two_columns_that_contradict_each_other_are_alternatives(name):
    free, a, noise = np.random.default_rng(0).normal(size=(3, 3000))
    model = anodetect.fit(pd.DataFrame({"free": free, "a": a, "b": a + 0.1 * noise}), name)
    found = blamed(model, pd.DataFrame({"free": [1.0], "a": 0.8, "b": -0.8}))
    assert set(found["column"]) == {"a", "b"} and found["option"].tolist() == [1, 2]


def test_two_faults_are_mended_together_and_an_empty_cell_is_told(model):
    row = {"load": 90, "heat": 74, "amps": 7.2, "flow": 30, "noise": 0}
    found = blamed(
        model, pd.DataFrame([row | {"flow": 90, "noise": 40}, row | {"heat": None}, row | {"flow": 90, "noise": "NA"}])
    )
    both, filled, beside = (own for _, own in found.groupby("row"))
    assert set(both["column"]) == {"flow", "noise"} and both["option"].tolist() == [1, 1]
    assert filled[["column", "value"]].to_numpy().tolist() == [["heat", "empty"]]
    assert beside["value"].tolist() == ["90", "empty (NA)"] and beside["option"].isna().tolist() == [False, True]


@pytest.mark.parametrize("options", [{}, {"strata": "line"}, {"confidence": 0.9}])
def test_a_category_that_is_unrelated_to_the_rest_is_seldom_blamed(options):
    found = blamed(anodetect.fit(readings(1500), **options), readings(1500, 1))
    assert found["row"].nunique() > 20 and (found["column"] == "line").sum() < 0.15 * found["row"].nunique()


def test_a_new_category_is_named_with_a_known_one():
    found = blamed(anodetect.fit(readings(300)), readings(1, 1).assign(line="West"))
    assert found.iloc[0].tolist()[1:3] == ["line", "West"] and found["expected"][0] in ("north", "south", "Süd-Ost")

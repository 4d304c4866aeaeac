import numpy as np
import pandas as pd
import pytest
import torch
from conftest import readings

import anodetect
from anodetect.config.compose import defaults
from anodetect.detectors import registered
from anodetect.model.explaining import pictures, unusual_columns
from anodetect.runs.selection import telling_rows

ON_TABLES = [
    name for name in registered() if "table" in defaults(model=name)["model"].get("default_features", ["table"])
]


def blamed(model, rows):
    return unusual_columns(model.scorer, model.samples(model.open(rows)), model.score(rows))


def quick(name, normal, **options):
    steps = {"model.steps": 150} if "steps" in defaults(model=name)["model"] else {}
    return anodetect.fit(normal, name, overrides=steps, **options)


@pytest.mark.parametrize("name", ON_TABLES)
def test_the_column_with_a_spike_is_named_first(name):
    new = pd.DataFrame({"temperature": 70.0, "pressure": 1500.0, "vibration": [0.04, 0.5], "line": "north"})
    new.loc[0, "pressure"] = 4000
    first = blamed(quick(name, readings(500)), new).groupby("id").first()
    assert first["column"].tolist() == ["pressure", "vibration"] and first["value"].tolist() == ["4000.0", "0.5"]
    assert 1200 < float(first["expected"][0]) < 2200


@pytest.mark.parametrize("name", ["auto", "knn", "mahalanobis"])
def test_a_broken_relation_is_blamed_and_not_the_most_extreme_column(name):
    rng = np.random.default_rng(0)
    normal = pd.DataFrame(rng.normal(size=(3000, 3)), columns=["free", "a", "noise"])
    normal = normal.assign(b=normal["a"] + 0.1 * normal.pop("noise"))
    row = pd.DataFrame({"free": [1.8], "a": 1.0, "b": -1.0})
    assert set(blamed(quick(name, normal), row)["column"]) in ({"a"}, {"b"}, {"a", "b"})


def test_a_category_that_is_unrelated_to_the_rest_is_seldom_blamed():
    model, new = quick("auto", readings(1500)), readings(1500, 1)
    found = blamed(model, new[model.flag(new)])
    assert found["id"].nunique() > 40 and (found["column"] == "line").sum() < 0.15 * found["id"].nunique()


def test_a_new_category_is_named_with_a_known_one():
    found = blamed(quick("auto", readings(300)), pd.concat([readings(1, 1).assign(line="West"), readings(20, 2)]))
    assert found.iloc[0].tolist()[1:3] == ["line", "West"] and found["expected"][0] in ("north", "south", "Süd-Ost")


@pytest.mark.parametrize("name", ["auto", "deep_svdd", "drocc"])
def test_heat_moves_to_an_added_stroke(name, digits):
    def heat(row, column):
        images = digits[1][400:440].copy()
        images[:, row : row + 2, column : column + 6] = 255
        maps = pictures(model.scorer, torch.tensor(images)[:, None] / 255).mean(0)
        return maps / maps.sum()

    model = quick(name, digits[1][:300])
    gained = (heat(19, 16) - heat(7, 7)).view(2, 14, 2, 14).sum((1, 3))
    assert gained[1, 1] == gained.max() > 0.1 and gained[0, 0] == gained.min()
    gained = (heat(7, 17) - heat(19, 5)).view(2, 14, 2, 14).sum((1, 3))
    assert gained[0, 1] == gained.max() > 0.1 and gained[1, 0] == gained.min()


def test_the_kept_samples_hold_the_extremes_of_each_kind():
    rng = np.random.default_rng(0)
    labels = rng.random(5000) < 0.8
    scores = pd.DataFrame({"score": rng.normal(4 * labels), "is_anomaly": labels.astype(int)}).eval(
        "flagged = score > 2"
    )
    kept, ranked = telling_rows(scores), scores.sort_values("score", ascending=False)
    normal, anomalous = (ranked.index[ranked["is_anomaly"] == label] for label in (0, 1))
    assert len(set(kept)) == 64 and list(kept[:12]) == list(ranked.index[:12])
    assert {*normal[:3], normal[-1], *anomalous[-3:]} <= set(kept)

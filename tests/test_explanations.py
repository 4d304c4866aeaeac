import numpy as np
import pandas as pd
import pytest
import torch

import anodetect
from anodetect.config.compose import defaults
from anodetect.model.explaining import pictures
from anodetect.runs.selection import telling_rows


def quick(name, normal, **options):
    steps = {"model.steps": 150} if "steps" in defaults(model=name)["model"] else {}
    return anodetect.fit(normal, name, overrides=steps, **options)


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

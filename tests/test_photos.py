"""The default for photos, on networks with random weights: shape and size, regions, cameras and marks."""

import imagecodecs
import numpy as np
import pandas as pd
import pytest
import torch
from conftest import metrics_of, texture, write_photos
from PIL import Image

import anodetect
from anodetect import AnodetectError
from anodetect.conformal.marks import Frame, Marks
from anodetect.conformal.metrics import binned_aupro
from anodetect.data.images.form import Framing
from anodetect.data.images.pixels import reshape
from anodetect.features.grids import Tiled

pytestmark = pytest.mark.xdist_group("photos")
QUICK = {
    "data.size": 96,
    "model.most": 400,
    "model.search_components": 16,
    "model.layout_cells": 4,
}


def board(seed, change=None):
    """120 x 180 pixels, with a red and a blue part on a textured plate."""
    pixels = np.array(texture(seed, 180))[:120] // 4 + np.array([10, 80, 40], np.uint8)
    parts = {(20, 20): (200, 40, 40), (70, 120): (40, 70, 200)}
    if change == "swapped":
        parts = dict(zip(parts, list(parts.values())[::-1], strict=True))
    for (top, left), colour in list(parts.items())[change == "missing" :]:
        pixels[top : top + 30, left : left + 40] = colour
    return pixels


@pytest.fixture(scope="module")
def fit(both_weights):
    def fitted(photos, **options):
        keys = QUICK | {"features.weights": both_weights, "features.precision": "float32"}
        return anodetect.fit(photos, "inspector", features="grids", overrides=keys, groups="none", **options)

    return fitted


@pytest.fixture(scope="module")
def model(fit):
    return fit([board(seed) for seed in range(24)])


def test_photos_keep_their_proportions_and_are_seen_large_enough():
    assert Framing().seen(600, 900) == (336, 512) and Framing().seen(256, 4096) == (256, 4000)
    assert Framing().seen(6936, 9248) == (368, 480) and Framing(smallest_defect=16).seen(2048, 2048) == (1024, 1024)
    with pytest.raises(AnodetectError, match=r"over the limit.*smallest_defect"):
        Framing(smallest_defect=4).seen(6936, 9248)


def test_a_large_photo_is_scaled_in_bands_as_it_would_be_whole():
    photo = torch.randint(256, (1, 3, 1300, 1200), dtype=torch.uint8)
    whole = torch.nn.functional.interpolate(photo.float(), (90, 70), mode="bilinear", antialias=True)
    assert torch.allclose(reshape(photo, (3, 90, 70)), whole, atol=1e-3)


def test_tiles_put_each_patch_in_its_place(weights):
    network = Tiled((3, 192, 1600), "resnet18", weights("resnet18"), "float32")
    network.fit(anodetect.DataModule.of(np.random.default_rng(0).random((40, 4, 4))).splits.train)
    strip = torch.full((3, 192, 1600), 0.5)
    plain = network(strip)
    assert len(network.columns) == 3 and plain.shape == (12, 100, 384)
    for column in (10, 33, 34, 66, 90):
        spotted = strip.clone()
        spotted[:, 94:99, 16 * column - 2 : 16 * column + 3] = 1
        assert (network(spotted) - plain).norm(dim=2).sum(0).argmax() == column


def test_missing_and_swapped_parts_are_flagged_and_marked_in_the_photos_own_pixels(model):
    result = model.predict([board(30, "missing"), board(31, "swapped"), board(32)])
    assert result.flagged.tolist() == result.mask.any((1, 2)).tolist() == [True, True, False]
    assert result.heat_map.shape == (3, 120, 180) and np.array_equal(result.heat_map.max((1, 2)), result.score)
    row, column = np.unravel_index(result.heat_map[0].argmax(), (120, 180))
    assert row < 60 and column < 70 and result.mask[1, 35, 40] and result.mask[1, 85, 140]
    rows, columns = np.nonzero(result.mask[0])
    boxes = result.boxes[0]
    assert [*boxes[:, :2].min(0), *boxes[:, 2:].max(0)] == [
        columns.min(),
        rows.min(),
        columns.max() + 1,
        rows.max() + 1,
    ]
    larger = np.array(Image.fromarray(board(30, "missing")).resize((540, 360)))
    assert [mask.shape for mask in model.predict([larger, board(32)]).mask] == [(360, 540), (120, 180)]


def test_a_score_depends_on_its_photo_alone_and_survives_saving(model, tmp_path):
    photos = [board(seed) for seed in range(30, 34)]
    model.save(tmp_path)
    assert np.array_equal(anodetect.load(tmp_path).score(photos[::-1])[::-1], model.score(photos))


def test_calibration_scores_are_like_those_of_new_photos(model):
    new = model.score([board(seed) for seed in range(40, 70)])
    assert 0.3 < (model.calibration.scores[:, None] > new).mean() < 0.75


def test_an_update_passes_its_photos_and_raises_no_score(model, tmp_path):
    photos = [board(30, "missing"), board(31, "missing"), board(32, "swapped"), board(33)]
    model.update(photos[:1]).save(tmp_path)
    updated = anodetect.load(tmp_path)
    assert updated.flag(photos).tolist()[::2] == [False, True] and (updated.score(photos) <= model.score(photos)).all()


def test_another_lamp_is_evened_out_and_opencvs_order_is_named(model, caplog):
    photo = board(30)
    assert model.score((photo * [0.85, 0.8, 0.75]).round().astype(np.uint8)) == pytest.approx(
        model.score(photo), rel=0.05
    )
    assert "BGR" not in caplog.text and model.flag(photo[..., ::-1]) and "cv2.COLOR_BGR2RGB" in caplog.text


@pytest.mark.parametrize("kind", ["box", "mask"])
def test_nothing_outside_the_region_counts(kind, fit, tmp_path):
    counts = np.zeros((120, 180), bool)
    counts[10:110, 10:170] = True
    counts[10:60, 100:170] = kind == "box"
    Image.fromarray(counts).save(tmp_path / "mask.png")
    model = fit(
        [board(seed) for seed in range(20)], region=[10, 10, 170, 110] if kind == "box" else tmp_path / "mask.png"
    )
    (tmp_path / "mask.png").unlink()
    photo = board(30, "missing")
    clean, dirty = (model.predict(own) for own in (photo, np.where(counts[..., None], photo, 255).astype(np.uint8)))
    assert clean.score == dirty.score and dirty.mask[0, 35, 40] and not dirty.mask[0][~counts].any()
    assert (dirty.heat_map[0][~counts] == dirty.heat_map.min()).all()
    dimmed = np.where(counts[..., None], board(31) / 255 * 0.8, np.nan)
    assert model.score(dimmed) == pytest.approx(model.score(board(31)), rel=0.05)


def test_a_region_that_does_not_suit_the_photos_is_refused(tmp_path):
    Image.new("L", (100, 100), 255).save(tmp_path / "square.png")
    Image.new("L", (90, 60)).save(tmp_path / "black.png")
    Image.new("RGBA", (90, 60)).save(tmp_path / "clear.png")
    causes = {
        "180 x 120 pixels": [0, 0, 200, 100],
        "100 x 100": tmp_path / "square.png",
        "black all": tmp_path / "black.png",
    }
    for cause, region in (
        causes | {"must be": [1, 2, 3], "not transparent": tmp_path / "clear.png", "does not exist": "nowhere.png"}
    ).items():
        with pytest.raises(AnodetectError, match=cause):
            anodetect.fit([board(seed) for seed in range(20)], "knn", features="raw", region=region, groups="none")


CAMERAS = {
    "12 bits.png": lambda x: imagecodecs.png_encode((16 * x).astype(np.uint16)),
    "10 bits.tif": lambda x: imagecodecs.tiff_encode((4 * x).astype(np.uint16)),
    "grey.png": lambda x: imagecodecs.png_encode((7000 + 8 * x[..., 0]).astype(np.uint16)),
    "thermal.tif": lambda x: imagecodecs.tiff_encode((290 + x[..., 0] / 20).astype(np.float32)),
    "double.tif": lambda x: imagecodecs.tiff_encode(x[..., 0] / 20 - 30),
}


@pytest.mark.parametrize("name", CAMERAS)
def test_a_cameras_levels_are_kept_and_spread_from_black_to_white(name, tmp_path):
    for seed in range(20):
        (tmp_path / f"{seed:02} {name}").write_bytes(CAMERAS[name](np.array(texture(seed), float)))
    model = anodetect.fit(tmp_path, "knn", features="raw", groups="none", overrides={"data.size": 80})
    seen, plain = (
        model.open(tmp_path).batch(np.arange(20))[:, 0],
        np.array([texture(seed) for seed in range(20)])[..., 0],
    )
    assert seen.min() < 0.1 and seen.max() > 0.9 and np.corrcoef(seen.flatten(), plain.flatten())[0, 1] > 0.99999
    file = tmp_path / f"00 {name}"
    assert model.score(imagecodecs.imread(file)) == pytest.approx(model.score(file), rel=1e-4)
    assert "another scale" in model.predict(texture(0)).error[0]


def test_a_lamp_is_evened_out_in_12_bits_but_heat_is_not(fit):
    deep = np.array([board(seed) for seed in range(21)]) * 16.0 + 400
    model = fit(deep[:20].astype(np.uint16))
    assert model.score((0.85 * deep[20]).astype(np.uint16)) == pytest.approx(
        model.score(deep[20].astype(np.uint16)), rel=0.02
    )
    model, hot = fit(20 + deep[:20, ..., 1] / 1000), 20 + deep[20, ..., 1] / 1000
    assert model.score(hot + 1) > 1.2 * model.score(hot)
    hot[:50] += 300
    assert model.flag(hot)


def test_12_bits_are_an_error_to_a_model_of_8(model):
    assert "12 bits" in model.predict(board(30).astype(np.uint16) * 16).error[0]


def test_a_turned_tiff_is_upright(tmp_path):
    model = anodetect.fit([texture(seed) for seed in range(20)], "knn", features="raw", overrides={"data.size": 80})
    photo = texture(30).crop((0, 0, 80, 70)).convert("L")
    photo.transpose(Image.ROTATE_90).save(tmp_path / "turned.tif", tiffinfo={0x0112: 6})
    assert model.score(tmp_path) == model.score(photo)


def test_a_mask_is_empty_exactly_below_the_level():
    grid = np.array([[[0.1, 0.2, 0.1], [0.1, 0.9, 0.1]]], np.float32)
    masks = [Marks(grid, np.array([level]), [Frame(31, 44)]).mask(0) for level in (grid.max(), 0.5, np.inf)]
    assert 0 < masks[0].sum() < masks[1].sum() < 31 * 44 / 3 and not masks[2].any() and masks[1][25, 22]


def test_aupro_counts_each_defect_once():
    normal = np.array([70, 30, 0])
    assert binned_aupro(normal, np.array([0, 0, 2])) == 1
    assert binned_aupro(normal, np.array([1, 0, 1])) == pytest.approx(0.5)
    assert binned_aupro(normal, np.array([0, 2, 0])) == pytest.approx(0.5)


def test_the_command_says_what_it_sees_and_writes_the_marks(cli, both_weights, tmp_path):
    for part, seeds in (("train/good", range(20)), ("test/good", range(20, 23)), ("test/stain", range(23, 25))):
        write_photos(tmp_path / "set" / part, seeds, defect="stain" in part, size=200)
    (tmp_path / "set/ground_truth/stain").mkdir(parents=True)
    for seed in (23, 24):
        Image.fromarray(np.array(texture(seed, 200, True))[..., 0] == 255).save(
            f"set/ground_truth/stain/0{seed}_mask.png"
        )
    keys = [
        "features=grids",
        f"features.weights={both_weights}",
        "data.size=96",
        "data.region=[0,0,1,0.75]",
        "logger=none",
    ]
    code, printed = cli("train", "data=folder", "data.path=set", *keys, "out=run")
    assert code == 0 and "auto chose inspector" in printed and "200 x 150 pixels are seen at 112 x 80" in printed
    assert metrics_of("run")["aupro"] > 0.7 and "AUPRO" in printed
    result, name = anodetect.load("run").predict("set/test/stain/023.png"), "test/stain/023.png"
    assert np.array_equal(Image.open(f"run/marks/{name}.png"), result.mask[0])
    assert np.allclose(np.load(f"run/marks/{name}.npz")["heat_map"], result.heat_map[0], rtol=1e-3)
    assert pd.read_csv("run/boxes.csv").query("id == @name").iloc[:, 1:5].values.tolist() == result.boxes[0].tolist()

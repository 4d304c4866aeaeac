import io

import numpy as np
import pandas as pd
import pytest
import torch
from conftest import texture, write_photos
from PIL import Image, ImageEnhance

import anodetect
from anodetect import AnodetectError
from anodetect.data.datamodule import DataModule
from anodetect.data.images.folder import ImageFiles
from anodetect.data.images.reading import read_image


@pytest.fixture(scope="module")
def model():
    return anodetect.fit([texture(seed) for seed in range(40)], "knn", features="raw")


def rotated_by_exif(image):
    exif = Image.Exif()
    exif[0x0112] = 6
    return image.transpose(Image.ROTATE_90), {"exif": exif}


GREY_FORMS = {
    "UPPER.PNG": lambda image: (image, {}),
    "a, é b.bmp": lambda image: (image.convert("RGB"), {}),
    "lossless.webp": lambda image: (image.convert("RGB"), {"lossless": True}),
    "palette.png": lambda image: (image.convert("P"), {}),
    "rgba.png": lambda image: (image.convert("RGBA"), {}),
    "cmyk.tiff": lambda image: (image.convert("CMYK"), {}),
    "deep.png": lambda image: (Image.fromarray(np.array(image).astype(np.uint16) * 257), {}),
    "deep.tif": lambda image: (Image.fromarray((np.array(image).astype(np.uint16) * 257).astype(">u2")), {}),
    "turned.png": rotated_by_exif,
}


@pytest.mark.parametrize("name", GREY_FORMS)
def test_a_file_as_people_save_it_gives_the_clean_score(name, model, tmp_path):
    clean = texture(99).crop((0, 0, 80, 70)).convert("L")
    image, options = GREY_FORMS[name](clean)
    image.save(tmp_path / name, **options)
    assert model.score(tmp_path) == pytest.approx(model.score(np.array(clean)), rel=1e-5)


def test_transparent_parts_are_white(tmp_path):
    Image.new("RGBA", (4, 4), (0, 0, 0, 0)).save(tmp_path / "clear.png")
    assert read_image(tmp_path / "clear.png").min() == 255


def test_arrays_of_any_layout_and_type_agree(model):
    pixels = np.stack([np.array(texture(seed)) for seed in (50, 51)])
    for same in (pixels.transpose(0, 3, 1, 2), pixels / 255, torch.tensor(pixels), pixels.astype(int), list(pixels)):
        assert model.score(same) == pytest.approx(model.score(pixels), rel=1e-5)
    with pytest.raises(AnodetectError, match="another scale than the training images, 0 to 1"):
        model.score(pixels.astype(float))


def test_subfolders_and_mixed_sizes_are_read_and_litter_is_not(model, tmp_path):
    write_photos(tmp_path / "a", [1])
    write_photos(tmp_path / "b" / "c", [2], size=130)
    for name in (".DS_Store", "a/._001.png", "notes.txt", "Thumbs.db"):
        (tmp_path / name).write_bytes(b"litter")
    (tmp_path / "loop").symlink_to(tmp_path)
    assert model.open(tmp_path).ids.tolist() == ["a/001.png", "b/c/002.png"]
    assert len(model.score(tmp_path)) == 2


def test_a_broken_image_stops_training_with_its_name(tmp_path):
    write_photos(tmp_path, range(40))
    (tmp_path / "017.png").write_bytes((tmp_path / "017.png").read_bytes()[:500])
    with pytest.raises(AnodetectError, match=r"017\.png: not a readable image"):
        anodetect.fit(tmp_path, "knn", features="raw")


def test_an_oversized_image_is_refused(model, tmp_path):
    Image.new("1", (9000, 8000)).save(tmp_path / "huge.png")
    with pytest.raises(AnodetectError, match=r"huge\.png: 9000 x 8000 pixels is over the limit"):
        model.score(tmp_path)


def reshot(image, seed):
    """Another shot of the same part: shifted, exposed differently and saved as JPEG."""
    rng, file = np.random.default_rng(seed), io.BytesIO()
    left, top = rng.integers(4, size=2).tolist()
    cropped = image.crop((left, top, left + image.width - 3, top + image.height - 3))
    ImageEnhance.Brightness(cropped).enhance(rng.uniform(0.7, 1.3)).save(file, "JPEG", quality=85)
    return Image.open(file)


def copies_among(images):
    return ImageFiles("test", images, [str(i) for i in range(len(images))]).infer_groups(np.arange(len(images)))


def test_other_shots_of_a_part_are_found_and_distinct_parts_are_not():
    parts = [texture(seed, 160) for seed in range(50)]
    assert copies_among(parts) is None
    turned = copies_among([*parts, parts[0].transpose(Image.FLIP_LEFT_RIGHT), parts[1].transpose(Image.ROTATE_90)])
    assert turned[-2:].tolist() == turned[:2].tolist()
    groups = copies_among([reshot(part, 3 * i + shot) for i, part in enumerate(parts) for shot in range(3)]).reshape(
        50, 3
    )
    assert (groups == groups[:, :1]).all() and len(set(groups[:, 0])) == 50


def test_small_images_are_grouped_only_with_their_copies(digits):
    originals = np.concatenate([digits[digit][:150] for digit in range(10)])
    model = anodetect.fit(np.concatenate([originals, originals // 2]), "knn")
    assert model.calibration.sizes[""] == 300 and len(model.calibration.scores) == 600


def test_copies_do_not_break_the_guarantee(digits):
    tripled, new = np.repeat(digits[3][:250], 3, axis=0), digits[3][250:]
    assert anodetect.fit(tripled, "knn").flag(new).mean() < 0.1
    assert anodetect.fit(tripled, "knn", groups="none").flag(new).mean() > 0.2


@pytest.mark.parametrize("seed", range(6))
def test_a_large_block_of_copies_is_learned(seed, digits):
    blank = np.zeros((60, 28, 28), np.uint8)
    assert not anodetect.fit(np.concatenate([digits[3][:150], blank]), "knn", seed, features="raw").flag(blank).any()


def test_groups_by_file_name_stay_on_one_side(cli, tmp_path):
    (tmp_path / "photos").mkdir()
    for i in range(70):
        texture(i).save(tmp_path / "photos" / f"part{i // 2}_{i % 2}.png")
    quick = ["data=folder", "data.path=photos", "model=knn", "features=raw", "logger=none"]
    code, printed = cli("train", *quick, r"data.group=^(part\d+)_", "out=run")
    assert code == 0 and "35 calibration groups" in printed
    assert pd.read_csv("run/calibration.csv").groupby("group").size().tolist() == [2] * 35
    code, printed = cli("train", *quick, r"data.group=^(part\d+)_", "confidence=0.9")
    assert code == 1 and "70 normal samples in 35 groups" in printed and "at least 55 groups" in printed
    assert "finds nothing in part0_0.png" in cli("train", *quick, "data.group=lot")[1]


def test_mvtec_layout_to_heat_maps_and_new_input(cli, tmp_path, weights):
    root = tmp_path / "bötte, line 1"
    write_photos(root / "train" / "good", range(40))
    write_photos(root / "test" / "good", range(40, 50))
    write_photos(root / "test" / "stain", range(50, 53), defect=True)
    (root / "ground_truth" / "stain").mkdir(parents=True)
    for seed in range(50, 53):
        mask = np.array(texture(seed, defect=True))[..., 0] == 255
        Image.fromarray(mask).save(root / "ground_truth" / "stain" / f"{seed:03}_mask.png")
    network = [
        "features=resnet18",
        f"features.weights={weights('resnet18')}",
        "features.size=64",
        "features.blocks=[1,2]",
    ]
    code, printed = cli("train", "data=folder", f"data.path={root}", *network, "logger=none", "out=run")
    assert code == 0 and "auto chose patch_knn" in printed
    metrics, scores = pd.read_json("run/metrics.json", typ="series"), pd.read_csv("run/scores.csv")
    assert metrics["auroc"] == 1 and metrics["pixel_auroc"] > 0.95 and metrics["detection_rate"] == 1
    maps = sorted(path.relative_to("run/heatmaps").as_posix() for path in type(root)("run/heatmaps").rglob("*.*"))
    assert maps == [f"{name}.png" for name in scores["id"][scores["flagged"] == 1]]
    red = (np.array(Image.open("run/heatmaps/test/stain/050.png.png")) == (255, 0, 0)).all(2)
    assert red[:50, :50].any() and not red[70:, 70:].any()

    today = write_photos(tmp_path / "today", [50], defect=True)
    (today / "=cmd.jpg").write_text("not an image")
    code, printed = cli("evaluate", "run=run", "input=today", "out=today_out", "alpha=0.1")
    new = pd.read_csv("today_out/scores.csv")
    assert code == 1 and "1 could not be scored" in printed
    assert new["id"].tolist() == ["050.png", "'=cmd.jpg"] and "not a readable image" in new["error"][1]
    assert (
        new["score"][0] == pytest.approx(scores["score"][10]) and new["flagged"][0] == 1 and np.isnan(new["flagged"][1])
    )


def test_class_folders_and_strata_by_subfolder(cli, tmp_path, digits):
    for part, rows in (("train", range(60)), ("test", range(60, 80))):
        for name, digit in (("one", 1), ("six", 6), ("zero", 0)):
            (tmp_path / "set" / part / name).mkdir(parents=True)
            for row in rows:
                Image.fromarray(digits[digit][row]).save(tmp_path / "set" / part / name / f"{row}.png")
    code, _ = cli(
        "train",
        "data=classes",
        "data.path=set",
        "digit=six",
        "alpha=0.2",
        "setting=all_vs_one",
        "logger=none",
        "out=run",
    )
    rates = pd.read_json("run/metrics.json", typ="series")["rejection_rate"]
    assert code == 0 and rates["six"] > 0.8 and rates["one"] < 0.4

    (tmp_path / "set" / "train" / "six").rename(tmp_path / "six")
    model = anodetect.fit(tmp_path / "set" / "train", "knn", strata="subfolder")
    assert model.calibration.sizes == {"one": 60, "zero": 60}
    assert len(model.flag(tmp_path / "set" / "test" / "one")) == 20
    with pytest.raises(AnodetectError, match="Stratum 'six' has no calibration samples"):
        model.flag(tmp_path / "set" / "test")


def test_predicted_strata_even_out_the_rate(digits, tmp_path):
    digits = {digit: np.random.default_rng(0).permutation(digits[digit]) for digit in (1, 8)}  # writers come in runs
    x, classes = np.concatenate([digits[1][:350], digits[8][:350]]), np.repeat([1, 8], 350)
    options = {"features": "raw", "alpha": 0.1, "overrides": {"calibration.share": 0.5}}
    pooled = anodetect.fit(x, "knn", **options)
    anodetect.fit(x, "knn", strata=classes, predict_strata=True, **options).save(tmp_path)
    rates = [[model.flag(digits[d][350:]).mean() for d in (1, 8)] for model in (pooled, anodetect.load(tmp_path))]
    assert rates[0][0] < 0.04 and rates[0][1] > 0.14
    assert rates[1] == pytest.approx([0.1, 0.1], abs=0.06)


def test_runs_of_one_writer_stay_on_one_side():
    source = anodetect.DataModule.of(np.random.default_rng(0).random((1000, 4, 4))).source
    source.run_length = 50
    data = DataModule()
    data.source = source
    data = data.splits
    assert len(data.calibration) == 200 and not set(data.calibration.indices // 50) & set(data.train.indices // 50)

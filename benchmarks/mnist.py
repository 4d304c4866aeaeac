"""The paper's sweep and `auto` on all of MNIST."""

from pathlib import Path

import pandas as pd

from benchmarks.measure import OUT, run_parts, show, sweep

BOTH = ["setting=one_vs_all,all_vs_one", "digit=range(10)"]
RATES = ["auroc", "false_anomaly_rate", "detection_rate", "fit_seconds"]


def means(title: str, runs: pd.DataFrame) -> None:
    show(title, runs.groupby(["setting", "model"], sort=False)[RATES].mean())


def paper() -> None:
    means("Default scores", sweep("paper", "experiment=paper"))


def plain_auroc(run: Path) -> float | None:
    """The AUROC of a trained network under its paper's score, which takes no part in training."""
    import anodetect
    from anodetect.conformal.metrics import ranking
    from anodetect.data.inputs import open_source
    from anodetect.detectors.detector import take_shapes
    from anodetect.detectors.factory import build
    from anodetect.model.scorer import Scorer
    from anodetect.runs.folder import RunFolder

    model, source = anodetect.load(run), open_source(RunFolder(run).config())
    scorer = Scorer(build(model.scorer.detector.spec | {"score": "plain"}, model.scorer.form), None).eval()
    take_shapes(scorer, state := model.scorer.state_dict())
    scorer.load_state_dict({name: state[name] for name in scorer.state_dict()})
    source.conform(scorer.form)
    test = model.samples(source)[source.in_test]
    return ranking(scorer.assess(test).scores, source.is_anomaly[test.indices])["auroc"]


def plain() -> None:
    runs = sweep("paper", "experiment=paper")
    runs["plain"] = [plain_auroc(OUT / "paper" / name) for name in runs["run"]]
    show("Plain scores", runs.groupby(["setting", "model"], sort=False)["plain"].mean())


def untrained() -> None:
    """Default scores with no gradient step."""
    runs = sweep("untrained", "experiment=paper", "model.steps=0", "calibration.most=1000", "logger=none")
    means("Untrained", runs)


def exchangeable() -> None:
    """The rate on held-out runs of the training file, drawn as the calibration split is. Training is short."""
    short = ["data.development=true", "model.steps=100", "logger=none"]
    means("Held-out normals of the training file", sweep("exchangeable", "experiment=paper", *short))


def auto() -> None:
    runs = sweep("auto", *BOTH)
    means("auto", runs)
    show("Lowest AUROC", runs.groupby("setting")["auroc"].min())


if __name__ == "__main__":
    run_parts(paper, plain, untrained, exchangeable, auto)

"""What a finished run's files say."""

import copy
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from anodetect.conformal.following import followed, log_metrics
from anodetect.conformal.rates import alarm_metrics
from anodetect.conformal.sizes import Guarantee, chance_range
from anodetect.errors import AnodetectError
from anodetect.files import read_csv
from anodetect.runs.folder import RunFolder, is_evaluation
from anodetect.runs.timeline import Timeline


@contextmanager
def _reading(file: Path) -> Iterator[Path]:
    try:
        yield file
    except (OSError, ValueError, LookupError, EOFError, zipfile.BadZipFile):
        raise AnodetectError(
            f"{file} is missing, damaged or edited. Restore it, or delete its folder and run again."
        ) from None


def by_count(rows: pd.DataFrame) -> pd.DataFrame:
    """With the count of a table's rows as `id`, since the user's own ids may repeat. Those are the `name`."""
    return rows.rename(columns={"id": "name", "row": "id"}) if "row" in rows else rows


def _score_kind_of(model: dict[str, Any]) -> str | None:
    """For the runs whose metrics.json does not say."""
    if "score" not in model:
        return None
    return "plain" if model["score"] == "plain" or model["name"] == "drocc" else "improved"


@dataclass(eq=False)
class Run:
    """A training run or an evaluation. Its larger files are read when they are first needed."""

    path: Path
    config: dict[str, Any]
    metrics: dict[str, Any]
    scores_file: str = "scores.csv"

    def __post_init__(self) -> None:
        self.is_evaluation = is_evaluation(self.config)
        self.data: dict[str, Any] = self.config.get("data", {})
        self.setting: str = self.config["setting"] if self.data.get("setting") else ""
        self.seed: int = self.config.get("seed", 0)
        model = self.config.get("model", {})
        self.model: str = Path(self.config["run"]).name if self.is_evaluation else model.get("label") or model["name"]
        self.method = self.model
        """The model, with whatever else tells it from the others of its sweep."""
        chosen = self.metrics.get("chosen_class") or []
        self.chosen_classes: list[str] = chosen if isinstance(chosen, list) else [chosen]
        self.case: str = "+".join(self.chosen_classes) or self.data.get("name") or ""
        """The chosen classes, or the table or folder."""
        self.is_development = bool(self.metrics.get("development", self.data.get("development")))
        self.score_kind: str | None = self.metrics.get("score_kind", _score_kind_of(model))
        """For a paper's method, whether the score is the `plain` one or `improved`."""
        self.guarantee = Guarantee(
            self.metrics["alpha"] or self.metrics["fdr"], *map(self.metrics.get, ("confidence", "fdr", "threshold"))
        )

    @classmethod
    def read(cls, folder: RunFolder) -> "Run":
        config, metrics = folder.config(), folder.metrics()
        with _reading(folder.path / "metrics.json"):
            return cls(folder.path, config, metrics)

    @property
    def is_of_log(self) -> bool:
        """And has test rows."""
        return "n_events" in self.metrics

    @property
    def checkpoint(self) -> Path:
        return Path(self.config["run"]) if self.is_evaluation else self.path

    @cached_property
    def _plain(self) -> "Run | None":
        if self.score_kind != "improved" or self.metrics.get("plain_n_flagged") is None:
            return None
        own = {key.removeprefix("plain_"): value for key, value in self.metrics.items() if key.startswith("plain_")}
        return Run(self.path, self.config, self.metrics | own | {"score_kind": "plain"}, "plain_scores.csv")

    @property
    def plain(self) -> "Run | None":
        """The same training under its paper's own score, if that is another one."""
        if (run := self._plain) is not None:
            run.method, run.case = self.method, self.case
        return run

    @cached_property
    def _rows(self) -> pd.DataFrame:
        with _reading(self.path / self.scores_file) as file:
            texts = [
                "id",
                "class",
                "error",
                "stratum",
                "group",
                "development",
                "row",
                "name",
                "line",
                "time",
                "machine",
            ]
            numbers = ["is_anomaly", "score", "p_value", "flagged"] + ["shifted"] * self.is_of_log
            rows = by_count(read_csv(file, numbers, texts))
            if not {"id", "class", "error"} <= set(rows):
                raise ValueError
            found = len(rows), rows["score"].isna().sum(), rows["flagged"].sum()
            if found != tuple(self.metrics[key] for key in ("n_test", "n_unscored", "n_flagged")):
                raise ValueError
            return rows

    @cached_property
    def scores(self) -> pd.DataFrame:
        """The rows of scores.csv that have a score, under their numbers in that file."""
        scored = self._rows.dropna(subset="score") if self.metrics["n_unscored"] else self._rows
        return scored.assign(flagged=scored["flagged"] == 1)

    @property
    def ids(self) -> pd.Series:
        """Of all samples, scored or not."""
        return self._rows["id"]

    @cached_property
    def errors(self) -> list[str]:
        """Each names its file or line already."""
        if not self.metrics["n_unscored"]:
            return []
        rows = self._rows[self._rows["score"].isna()]
        return (rows["name"] + ", " + rows["error"] if "name" in rows else rows["error"]).tolist()

    @property
    def damage(self) -> str | None:
        """Why the scores cannot be read, if they cannot."""
        try:
            _ = self.scores, self.plain and self.plain.scores
        except AnodetectError as error:
            return str(error)
        return None

    @cached_property
    def samples(self) -> dict[str, np.ndarray]:
        if not (self.path / "samples.npz").exists():
            return {}
        with _reading(self.path / "samples.npz") as file, np.load(file) as arrays:
            samples = dict(arrays)
        with _reading(self.path / "scores.csv"):  # sorted in a spreadsheet, it would give pictures to other samples
            scores = self._rows["score"].to_numpy()[samples["thumbnail_rows"]]
            if not np.allclose(scores, samples["thumbnail_scores"], rtol=1e-3):
                raise ValueError
        return samples

    @cached_property
    def timeline(self) -> Timeline:
        with _reading(self.path / "log.npz") as file, np.load(file) as arrays:
            _ = self.samples  # which tells if the rows of scores.csv are no longer in their places
            return Timeline.from_arrays(arrays)

    @property
    def log_rows(self) -> pd.DataFrame:
        """All rows of a log's scores.csv, with this run's decisions."""
        return self._rows.assign(flagged=self.scores["flagged"].astype(float))

    @cached_property
    def unusual(self) -> pd.DataFrame | None:
        if not (self.path / "unusual.csv").exists():
            return None
        with _reading(self.path / "unusual.csv") as file:
            rows = by_count(read_csv(file, [], ["id", "row", "column", "value", "expected", "option"]))
            return rows[["id", "column", "value", "expected"]].assign(option=rows.get("option", ""))

    @cached_property
    def columns(self) -> pd.DataFrame | None:
        """What training made of each column of a table."""
        if not (self.path / "columns.csv").exists():
            return None
        with _reading(self.path / "columns.csv") as file:
            return read_csv(file, [], ["column", "use", "note"])[["column", "use", "note"]]

    @cached_property
    def suspects(self) -> pd.DataFrame | None:
        if not (self.path / "suspects.csv").exists():
            return None
        with _reading(self.path / "suspects.csv") as file:
            return by_count(
                read_csv(file, ["oddness"], ["id", "row", "name", "line", "exclude", "column", "value", "expected"])
            )

    @cached_property
    def calibration(self) -> pd.DataFrame:
        with _reading(self.path / "calibration.csv") as file:
            if len(rows := read_csv(file, ["score"], ["id", "group", "stratum"])) != self.metrics["n_calibration"]:
                raise ValueError
            return rows.assign(score=rows["score"].to_numpy(float))

    @property
    def content(self) -> str:
        """The fingerprint of the user's data, without that of any class of theirs."""
        return str(self.config["record"].get("content")).split()[0]

    @property
    def units(self) -> pd.Series:
        """For each row of `scores`, what it shares with the test samples that it depends on."""
        return self.scores["group" if "group" in self.scores else "id"]

    @property
    def sizes(self) -> dict[str, list[int]]:
        """By stratum, the groups that calibrated and the normal ones that were tested. Empty if none was scored."""
        return self.metrics["sizes"] or {}

    @cached_property
    def _strata(self) -> tuple[np.ndarray, list[str]]:
        if "stratum" not in self.scores:
            return np.zeros(len(self.scores), dtype=int), [""]
        index, names = pd.factorize(self.scores["stratum"])
        return index, list(names)

    def guarantee_at(self, alpha: float) -> Guarantee:
        """As in `evaluate.py`, a new alpha keeps the confidence and the threshold."""
        return self.guarantee.changed(alpha)

    def _cut(self, alpha: float, stratum: str) -> float:
        return self.guarantee_at(alpha).cut(self.sizes[stratum][0])

    def false_anomaly_rates(self, alphas: list[float]) -> np.ndarray:
        p, normal = self.scores["p_value"].to_numpy(), self.scores["is_anomaly"].to_numpy() == 0
        index, names = self._strata
        counts = [
            np.searchsorted(np.sort(p[normal & (index == i)]), [self._cut(alpha, name) for alpha in alphas], "right")
            for i, name in enumerate(names)
        ]
        return np.sum(counts, 0) / normal.sum()

    @property
    def fewest_calibrated(self) -> int:
        """The calibration groups of the smallest stratum that was tested."""
        if self.sizes:
            return min(self.sizes[name][0] for name in self._strata[1])
        return self.metrics["n_calibration_groups"] or self.metrics["n_calibration"]

    def anonymous(self) -> "Run":
        """The run with its classes numbered, and without the names of its folders."""
        rates = self.metrics["rejection_rate"] or {}
        numbered = {name: f"class {i}" for i, name in enumerate(rates)}
        run = copy.copy(self)
        run.metrics = self.metrics | {"rejection_rate": {numbered[name]: rate for name, rate in rates.items()}}
        run.scores = self.scores.assign(**{"class": self.scores["class"].map(numbered).fillna("")})
        run.data = {key: value for key, value in self.data.items() if key != "path"}
        run.method, run.case = "model" if self.is_evaluation else self.method, numbered.get(self.case, "")
        return run

    def _followed(self, guarantee: Guarantee, candidates: np.ndarray) -> tuple[np.ndarray, dict[str, Any]]:
        rows, timeline = self.scores, self.timeline
        scores, course = rows["score"].to_numpy(), timeline.course.take(rows.index.to_numpy())
        strata = rows["stratum"].to_numpy() if "stratum" in rows else None
        flagged = followed(timeline.calibration, guarantee, scores, strata, candidates, course, {})
        shifted, labels = rows["shifted"].to_numpy() == 1, rows["is_anomaly"].to_numpy()
        return flagged, log_metrics(course, scores, flagged, shifted, labels, guarantee.alpha)

    def at(self, alpha: float) -> "Run":
        """The run as it would be with this alpha."""
        if not self.sizes:
            return self
        guarantee, (index, names) = self.guarantee_at(alpha), self._strata
        flagged = self.scores["p_value"].to_numpy() <= np.array([self._cut(alpha, name) for name in names])[index]
        flagged &= guarantee.lets_flag((rows := self.scores)["score"].to_numpy())
        of_log: dict[str, Any] = {}
        if self.is_of_log:
            flagged, of_log = self._followed(guarantee, flagged)
        changed = vars(guarantee) | alarm_metrics(
            flagged,
            rows["is_anomaly"].to_numpy(),
            rows["class"] if self.metrics["rejection_rate"] else None,
            pd.factorize(rows["group"])[0] if "group" in rows else np.arange(len(rows)),
            rows["development"].to_numpy() == "0" if "development" in rows else None,
        )
        is_known = changed["false_anomaly_rate"] is not None
        run = copy.copy(self)
        run.guarantee, run.scores, run._plain = (
            guarantee,
            rows.assign(flagged=flagged),
            self.plain and self.plain.at(alpha),
        )
        run.metrics = self.metrics | changed | {"calibrated_thresholds": None}
        run.metrics["false_anomaly_range"] = chance_range(guarantee, self.sizes.values()) if is_known else None
        run.metrics |= of_log
        return run

"""Sensor logs: the bound on their alarms, what is found in them, and their events."""

from pathlib import Path

import lightning
import numpy as np
import pandas as pd
import pytest
from conftest import metrics_of, sensor_log

import anodetect
from anodetect import AnodetectError
from anodetect.conformal.calibration import Calibration
from anodetect.conformal.events import Course
from anodetect.conformal.following import SPARE_ALARMS, followed
from anodetect.conformal.sizes import Guarantee
from anodetect.runs.folder import RunFolder
from anodetect.runs.run import Run

FAULT = slice(600, 1199)


@pytest.fixture(scope="module")
def model():
    return anodetect.fit(sensor_log(3000), alpha=0.01)


def most_beyond(flagged, alpha):
    """The largest surplus of alarms in any stretch."""
    surplus = np.append(0, np.cumsum(flagged - alpha))
    return (surplus - np.minimum.accumulate(surplus)).max()


@pytest.mark.parametrize("alpha", [0.01, 0.05, 0.6])
def test_no_scores_break_the_bound(alpha):
    rng, n = np.random.default_rng(0), 4000
    calibration, guarantee = Calibration(rng.normal(size=500)), Guarantee(alpha)

    def flagged(scores, raised):
        course = Course(np.arange(len(scores)), np.zeros(len(scores), int), np.zeros((len(scores), 3)), [""], [])
        candidates = calibration.decide(scores, guarantee).flagged
        found = followed(calibration, guarantee, scores, None, candidates, course, raised)
        assert not (found & ~candidates).any()
        return found

    growing, bursts = np.exp(np.arange(n) / 10), 1e30 * (np.arange(n) % 1500 > 1200)
    for scores in (rng.normal(size=n).cumsum(), rng.normal(size=n) + 9 * (np.arange(n) // 700), growing, bursts):
        assert most_beyond(flagged(np.abs(scores), {}), alpha) < SPARE_ALARMS
    assert most_beyond(flagged(bursts, {}), alpha) > SPARE_ALARMS - 1.7
    raised, outbidding = {}, []  # an adversary who sees each decision, and raises the score after every pass
    for _ in range(300):
        outbidding.append(flagged(np.array([3 * 1.3 ** outbidding.count(False)]), raised)[0])
    assert most_beyond(np.array(outbidding), alpha) < SPARE_ALARMS
    assert flagged(rng.normal(size=n), {}).mean() > alpha / 3


@pytest.mark.parametrize("name", ["auto", "knn", "vae"])
def test_the_rate_holds_on_random_walks_and_new_regimes(name):
    rng, rows = np.random.default_rng(0), sensor_log(5000)
    rows["heat"] += 0.3 * rng.normal(size=5000).cumsum()
    rows.loc[3000:, "shake"] *= 1 + np.arange(2000) // 400 + 0.2 * rng.normal(size=2000)
    overrides = {"model.steps": 30} if name == "vae" else {}
    result = anodetect.fit(rows[:1500], name, alpha=0.01, overrides=overrides).predict(rows[1500:])
    assert most_beyond(result.flagged, 0.01) < SPARE_ALARMS and result.flagged[1500:1530].any()
    assert result.shifted[:1500].mean() < 0.02 and result.shifted[1550:].all()


def with_fault(kind):
    rows, rng = sensor_log(1800, 1), np.random.default_rng(2)
    if kind == "is high":
        rows.loc[FAULT, "heat"] += 6
    elif kind == "is low":  # each within its range, but no longer in step with the other
        rows.loc[FAULT, "flow"] -= 2.5
    elif kind == "is noisy":
        rows.loc[FAULT, "shake"] += 0.015 * rng.normal(size=600)
    else:
        rows.loc[FAULT, "speed"] = rows["speed"][599] if kind == "is stuck" else np.nan
    return rows


@pytest.mark.parametrize(
    ("kind", "reason"),
    [
        ("is high", "heat is high"),
        ("is low", "flow is low"),
        ("is noisy", "shake is noisy"),
        ("is stuck", "speed is stuck"),
        ("is empty", "speed is stuck"),
    ],
)
def test_a_lasting_fault_is_flagged_and_then_shifted_for_as_long_as_it_lasts(model, kind, reason):
    result = model.predict(rows := with_fault(kind))
    assert result.flagged[600:625].any() and result.shifted[640:1200].mean() > 0.97
    assert not result.shifted[:600].any() and not result.shifted[1260:].any()
    event = result.events.loc[result.events["n_shifted"].idxmax()]
    assert reason in event["reasons"] and (kind in ("is low", "is stuck", "is empty") or event["reasons"] == reason)
    assert abs(event["first_id"] - 600) < 25 and 1199 <= event["last_id"] < 1260
    assert (event["start"], event["end"]) == tuple(rows["time"][[event["first_id"], event["last_id"]]])


def test_a_dead_sensor_hides_no_other_fault_even_after_an_outage_in_training():
    normal, rows = sensor_log(3000), with_fault("is high")
    normal.loc[1000:1400, "shake"] = rows.loc[100:, "shake"] = np.nan
    result = anodetect.fit(normal).predict(rows)
    assert (
        result.shifted[130:].all()
        and result.reasons[1000] == result.events["reasons"].iloc[-1] == "shake is stuck; heat is high"
    )


def test_a_fault_within_a_mode_is_shifted():
    rows = sensor_log(5000, step="61s").assign(on=np.arange(5000) // 170 % 2)
    rows[["speed", "flow"]] = rows[["speed", "flow"]].mul(rows["on"], axis=0)
    rows.loc[4000:, "flow"] *= 0.6
    result, is_on = anodetect.fit(rows[:3000]).predict(rows[3000:]), rows["on"][4000:].to_numpy() == 1
    assert not result.shifted[:1000].any() and result.shifted[1000:][is_on].mean() > 0.8


def test_a_wandering_sensor_that_steps_in_a_gap_is_shifted_but_not_by_one_wild_value():
    rows = sensor_log(4000).assign(heat=70 + np.random.default_rng(0).normal(size=4000).cumsum() / 30)
    model, new = anodetect.fit(rows[:3000]), rows[3000:].reset_index(drop=True)
    new.loc[100, "heat"] = -9999
    new.loc[500:, "heat"] += 15 * rows["heat"][:3000].std()
    for gap in (6, 300):
        result = model.predict(new.drop(range(500 - gap, 500)))
        assert not result.shifted[: 500 - gap].any() and result.shifted[520 - gap :].all()
    assert result.reasons[100] == "heat jumped" and model.predict(new[::6]).shifted[-60:].all()


def test_a_spike_is_flagged_and_named_but_does_not_last(model):
    rows, spikes = sensor_log(1800, 1), np.arange(200, 1800, 200)
    rows.loc[spikes, "flow"] += np.geomspace(3, 1e12, len(spikes))
    result = model.predict(rows)
    assert result.flagged[spikes].all() and result.shifted.mean() < 0.01
    assert set(result.reasons[spikes[1:]]) == {"flow jumped"}


def test_a_warming_sensor_is_kept_and_raises_no_alarm_until_it_steps():
    rng = np.random.default_rng(0)
    rows = sensor_log(4000)[["time"]].assign(
        probe=(26 + np.arange(4000) / 1000 + 0.002 * rng.normal(size=4000)).round(4)
    )
    model = anodetect.fit(rows[:2000], alpha=0.01)
    assert not model.predict(rows[2000:]).shifted.any()
    rows.loc[2600:3199, "probe"] += 3
    result = model.predict(rows[2000:])
    assert result.flagged[600] and result.shifted[620:1200].all() and not result.shifted[1400:].any()


def test_days_and_weekends_are_normal_if_training_shows_them():
    rows = sensor_log(96 * 35, step="15min")
    at_work = rows["time"].dt.hour.between(6, 17) & (rows["time"].dt.day_of_week < 5)
    rows["heat"] += 15 * at_work
    model, new = anodetect.fit(rows[: 96 * 28], alpha=0.01), rows[96 * 28 :].reset_index(drop=True)
    result, switches = model.predict(new), np.diff(at_work[96 * 28 - 1 :]) != 0
    assert not result.shifted.any() and result.flagged[switches].sum() <= 1
    new.loc[96 * 5 + 24 : 96 * 5 + 71, "heat"] += 15  # a Saturday like a working day
    assert model.predict(new).shifted[96 * 5 + 35 : 96 * 5 + 72].all()
    with pytest.raises(AnodetectError, match=r"lacks the column 'time'.*cycle"):
        model.predict(new.drop(columns="time"))


def test_a_row_depends_on_no_later_one_and_can_be_scored_alone(model):
    rows = with_fault("is high")
    whole, start = model.predict(rows), model.predict(rows[:700])
    assert np.allclose(whole.score[:700], start.score, atol=1e-6) and (whole.flagged[:700] == start.flagged).all()
    alone = [model.flag(row)[0] for row in rows[:600:10].to_dict("records")]
    assert sum(alone) <= 2 and model.flag(rows.iloc[5].to_dict() | {"heat": 80})[0]
    assert np.array_equal(model.score(rows.drop(columns="time")), whole.score)


def test_only_the_training_rows_are_learned_from():
    rows, other = sensor_log(1000), sensor_log(1000)
    other.loc[800:, "heat"] += 5
    new, models = sensor_log(50, 1), [anodetect.fit(own) for own in (rows, other)]
    assert np.array_equal(*(model.score(new) for model in models))
    assert np.allclose(models[0].score(rows)[800:], models[0].calibration.scores)


def test_any_pieces_give_the_whole_logs_results(tmp_path):
    def fleet(n, seed, names):
        logs = [sensor_log(n, seed + i).assign(pump=name) for i, name in enumerate(names)]
        walks = np.random.default_rng(seed).normal(size=(len(names), n)).cumsum(1) / 10
        logs = [own.assign(heat=70 + 9 * i + walks[i]) for i, own in enumerate(logs)]
        return pd.concat(logs).sort_values("time", kind="stable").reset_index(drop=True)

    model, new = anodetect.fit(fleet(800, 0, "ab"), groups="pump", alpha=0.02), fleet(500, 5, "abc")
    new.loc[(new["pump"] == "b") & new.index.isin(range(600, 1200)), "heat"] += 12
    new.loc[new.index % 17 == 0, "flow"] = np.nan
    new.loc[900:, "time"] += pd.Timedelta(days=2)
    new = new.astype({"shake": object})
    new.loc[40, "shake"] = "off"
    whole = model.predict(new).to_frame()
    assert whole["shifted"][whole["machine"] == "b"][220:400].all() and whole["shifted"].mean() < 0.16
    assert whole["error"].notna().tolist() == [i == 40 for i in range(len(new))]
    model.save(tmp_path / "model.ckpt")
    monitor, parts, drifted = model.monitor(), [], []
    for piece in np.split(np.arange(len(new)), [1, 2, 3, 40, 41, 250, *range(600, 620), 900, 901, 1250]):
        parts.append(monitor.step(new.iloc[piece]).to_frame())
        drifted.append(monitor.drifted)
        if len(piece) > 1:
            monitor.save(tmp_path / "monitor.json")
            monitor = anodetect.load(tmp_path / "model.ckpt").monitor(tmp_path / "monitor.json")
    same = ["score", "flagged", "shifted", "reasons", "time", "machine"]
    joined = pd.concat([part[same].astype({"reasons": "string"}) for part in parts], ignore_index=True)
    pd.testing.assert_frame_equal(joined, whole[same].astype({"reasons": "string"}), check_dtype=False)
    assert drifted[-3] and not drifted[5] and not drifted[-1]


def test_recalibrating_takes_a_lasting_change_as_normal(model):
    changed = sensor_log(1600, 3).eval("heat = heat + 8")
    assert model.predict(changed[800:]).shifted[30:].all()
    again = model.recalibrate(changed[:800])
    assert not again.predict(changed[800:]).shifted.any() and again.predict(sensor_log(100, 4)).shifted[30:].all()
    assert model.predict(changed[800:]).shifted[30:].all()


def test_what_needs_independent_rows_is_refused(model):
    rows = sensor_log(400)
    for attempt in (
        lambda: model.flag(rows, fdr=0.1),
        lambda: model.batch_p_value(rows),
        lambda: model.update(rows),
        lambda: anodetect.fit(rows, confidence=0.9),
        lambda: anodetect.fit(rows, overrides={"calibration.method": "cross"}),
        lambda: anodetect.fit(rows[:115], alpha=0.01),
    ):
        with pytest.raises(AnodetectError, match="log"):
            attempt()


@pytest.mark.filterwarnings("ignore:::lightning")
def test_a_log_under_the_users_trainer(tmp_path):
    rows = with_fault("is high").assign(state=lambda rows: np.where(rows.index.isin(range(600, 700)), "bad", "ok"))
    rows.drop(index=range(700, 1200)).to_csv(file := tmp_path / "log.csv", index=False)
    data, conformal = (
        anodetect.DataModule("table", path=file, label="state", normal="ok"),
        anodetect.ConformalEvaluation(0.01),
    )
    trainer = lightning.Trainer(
        logger=False, enable_checkpointing=False, enable_progress_bar=False, callbacks=[conformal]
    )
    trainer.fit(detector := anodetect.detectors.Surprise(), data)
    assert trainer.test(detector, data, verbose=False)[0]["test/auroc"] > 0.98
    (predicted,) = trainer.predict(detector, data)
    for name in ("flagged", "shifted"):
        assert predicted[name].tolist() == conformal.result.scores[name].astype(bool).tolist()


def test_the_commands_give_events_and_another_alpha_needs_no_model(cli):
    sensor_log(1500).assign(state="ok").to_csv("normal.csv", index=False)
    rows = with_fault("is high")
    rows.assign(state=np.where(rows.index.isin(range(600, 1200)), "hot", "ok"))[::-1].to_csv("new.csv", index=False)
    keys = ["data=table", "data.path=normal.csv", "data.label=state", "data.normal=ok", "logger=none", "report=false"]
    code, printed = cli("train", *keys, "alpha=0.01", "out=run")
    assert code == 0 and "This is a sensor log, with its time in 'time', a row every 0:05:00" in printed
    code, printed = cli("evaluate", "run=run", "input=new.csv", "out=new", "report=false")
    events, scores = pd.read_csv("new/events.csv"), pd.read_csv("new/scores.csv")
    worst = events.loc[events["n_shifted"].idxmax()]
    assert code == 0 and f"{worst['start']} to {worst['end']}  heat is high" in printed
    assert (
        worst["sensors"] == "heat"
        and worst["start"] == str(rows["time"][600])
        and events["start"].is_monotonic_increasing
    )
    assert events[["n_flagged", "n_shifted"]].sum().tolist() == scores[["flagged", "shifted"]].sum().tolist()
    assert "1 of 1 have a flagged row. Flagging 1% of the rows at random would find 1.0" in printed
    assert metrics_of("new")["events_found_at_random"] == pytest.approx(1 - 0.99**600)

    cli("evaluate", "run=run", "input=new.csv", "out=looser", "alpha=0.05", "report=false")
    replayed = Run.read(RunFolder(Path("new"))).at(0.05)
    assert replayed.scores["flagged"].tolist() == pd.read_csv("looser/scores.csv")["flagged"].astype(bool).tolist()
    assert replayed.metrics["n_events"] == metrics_of("looser")["n_events"]

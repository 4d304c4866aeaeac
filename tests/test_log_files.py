"""Which tables are logs, and how their times and machines are read."""

import numpy as np
import pandas as pd
import pytest
from conftest import readings, sensor_log

import anodetect
from anodetect import AnodetectError


def kind_of(rows, **options):
    return anodetect.DataModule.of(rows, **options).source.kind


def test_a_log_needs_a_time_and_rows_that_depend_on_each_other():
    log, times = sensor_log(600), sensor_log(600)["time"]
    table = readings(600).assign(
        time=times, number=range(600), hour=times.dt.hour, crew=np.arange(600) // 96 % 3, total=np.arange(600.0) ** 1.1
    )
    parts = readings(200).loc[np.arange(600) // 3].reset_index(names="part_id").assign(time=times)
    hired = pd.Timestamp("2010-01-01") + pd.to_timedelta(days := np.random.default_rng(0).integers(0, 4000, 600), "D")
    staff = readings(600).assign(hired=hired, pay=lambda rows: rows["pressure"] - days)
    assert [kind_of(rows) for rows in (table, parts, staff, log.drop(columns="time"))] == ["table"] * 4
    logs = log, log[::-1], log.sample(frac=1, random_state=0), log.set_index("time"), table.assign(heat=log["heat"])
    assert [kind_of(rows) for rows in logs] == ["log"] * 5
    assert (
        kind_of(log, time="none") == "table"
        and kind_of(table, time="time") == kind_of(log.values[:, 1:], time="row") == "log"
    )
    assert anodetect.fit(log, time="none").calibration.groups is None
    with pytest.raises(AnodetectError, match=r"row 0: '(north|south|Süd-Ost)' is no time"):
        kind_of(table, time="line")


@pytest.fixture(scope="module")
def clean():
    """From the 10th of a month, so that the day and the month could be swapped at first."""
    normal, new = sensor_log(700, start="2024-03-09"), sensor_log(400, 1, start="2024-03-12")
    new.loc[200:300, "heat"] += 6
    return normal, new, anodetect.fit(normal).predict(new)


def written(format_):
    return lambda rows: rows.assign(time=rows["time"].dt.strftime(format_))


SPELLINGS = {
    "day first": written("%d/%m/%Y %H:%M"),
    "month first": written("%-m/%-d/%y %-I:%M:%S %p"),
    "points": written("%d.%m.%Y %H:%M:%S,%f"),
    "month's name": written("%d-%b-%Y %H:%M:%S"),
    "two columns": lambda rows: written("%H.%M.%S")(rows).assign(date=rows["time"].dt.strftime("%d/%m/%Y")),
    "zone": lambda rows: rows.assign(time=rows["time"].dt.tz_localize("UTC").dt.tz_convert("Asia/Kolkata")),
    "milliseconds": lambda rows: rows.assign(time=rows["time"].astype("datetime64[ms]").astype("int64")),
    "clock alone": written("%H:%M"),
    "elapsed": lambda rows: rows.assign(time=rows.index * 0.5),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_times_as_people_write_them(name, clean, tmp_path):
    normal, new, expected = clean
    for part, rows in (("normal", normal), ("new", new[::-1])):
        SPELLINGS[name](rows).to_csv(tmp_path / f"{part}.csv", index=False)
    result = anodetect.fit(tmp_path / "normal.csv").predict(tmp_path / "new.csv")
    assert np.allclose(result.score[::-1], expected.score, atol=1e-4)
    assert expected.shifted[215:300].all() and (result.shifted[::-1] == expected.shifted).all()
    if name not in ("clock alone", "elapsed"):
        assert pd.to_datetime(result.time[::-1], utc=True).equals(pd.to_datetime(expected.time, utc=True))


def test_rows_in_any_order_give_the_same_results(clean):
    normal, new, expected = clean
    model = anodetect.fit(normal[::-1])
    for order in (np.random.default_rng(0).permutation(400), np.r_[250:400, :250], np.r_[:50, 53, 50:53, 54:400]):
        result = model.predict(new.iloc[order])
        assert np.allclose(result.score, expected.score[order]) and (result.flagged == expected.flagged[order]).all()


def test_a_clock_change_and_repeated_times_keep_the_files_order(clean):
    normal, new, expected = clean
    model, back = anodetect.fit(normal), new.copy()
    back.loc[100:, "time"] -= pd.Timedelta(hours=1)
    for rows in (back, back[::-1]):
        result = model.predict(rows).to_frame().set_axis(rows.index).sort_index()
        assert np.allclose(result["score"], expected.score)
    monitor = model.monitor()
    pieces = [monitor.step(piece).score for piece in (back[:99], back[99:101], back[101:])]
    assert np.allclose(np.concatenate(pieces), model.score(back))
    assert np.allclose(model.score(new.assign(time=new["time"].dt.floor("15min"))), expected.score)


def test_a_cycle_follows_the_clock_on_the_wall():
    rows = sensor_log(96 * 30, step="15min", start="2024-03-06")
    rows["time"] = rows["time"].dt.tz_localize("UTC").dt.tz_convert("Europe/Paris")
    rows["heat"] += 15 * rows["time"].dt.hour.between(8, 16)
    normal, new = rows[: 96 * 20], rows[96 * 20 :]  # with the change to summer time
    for model in map(anodetect.fit, (normal, normal.assign(time=normal["time"].dt.tz_localize(None)))):
        assert not model.predict(new).shifted.any()


def test_what_happens_in_a_gap_is_no_jump():
    rng = np.random.default_rng(0)
    rows = sensor_log(6000).assign(heat=70 + rng.normal(size=6000).cumsum() / 10)
    rows["time"] += pd.to_timedelta(rng.integers(0, 200, 6000), "s")
    new = rows[3000:][np.arange(3000) % 150 < 50]
    result = anodetect.fit(rows[:3000], alpha=0.01).predict(new)
    assert result.flagged[::50].sum() <= 1 and not result.shifted.any()


def test_a_time_that_cannot_be_read_is_its_rows_error(clean):
    normal, new, _ = clean
    normal, new = (rows.astype({"time": str}) for rows in (normal, new))
    new.loc[7, "time"] = "yesterday"
    result = anodetect.fit(normal).predict(new)
    assert np.flatnonzero(~result.is_scored).tolist() == [7] and "row 7: 'yesterday'" in result.error[7]
    with pytest.raises(AnodetectError, match="row 7: 'yesterday'"):
        anodetect.fit(new)


def test_machines_are_found_and_each_is_set_against_itself():
    def fleet(seed, names):
        logs = [
            sensor_log(600, seed + i).eval(f"heat = heat + {10 * i}").assign(unit=name) for i, name in enumerate(names)
        ]
        return pd.concat(logs, ignore_index=True)

    model, new = anodetect.fit(fleet(0, [1, 2, 3])), fleet(10, [1, 2, 3, 4])
    new.loc[300:599, "heat"] += 10  # the first at the second's level
    result = model.predict(new)
    assert model.scorer.form.machine == "unit" and result.shifted[320:600].all() and not result.shifted[600:].any()
    assert result.events.query("n_shifted > 0")[["machine", "sensors"]].values.tolist() == [["1", "heat"]]
    assert np.allclose(model.score(new[600:1200]), result.score[600:1200])
    units, new = new["unit"], new.drop(columns="unit")
    with pytest.raises(AnodetectError, match="no column 'unit'"):
        model.predict(new)
    model = anodetect.fit(fleet(0, [1, 2, 3]).drop(columns="unit"), groups=np.repeat([1, 2, 3], 600))
    assert np.allclose(model.monitor().step(new, groups=units).score, result.score)
    with pytest.raises(AnodetectError, match="several machines"):
        model.predict(new)


def test_a_running_total_is_judged_by_its_rate_and_a_row_number_is_left_out():
    rows = sensor_log(4000).assign(number=range(4000))
    used = np.random.default_rng(0).gamma(20, 0.05, 4000)
    used[3500:3700] *= 2
    model = anodetect.fit((rows := rows.assign(meter=used.cumsum()))[:1500], alpha=0.01)
    result = model.predict(rows[1500:])
    assert model.scorer.form.left_out["number"] == "a counter" and result.shifted[:2000].mean() < 0.01
    assert (
        result.shifted[2030:2200].all() and result.reasons[2100] == "meter is high" and not result.shifted[2400:].any()
    )

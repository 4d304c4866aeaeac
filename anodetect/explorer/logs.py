"""A log's events, and the sensors that the user chooses."""

import streamlit as st

from anodetect.explorer.widgets import plot, show
from anodetect.files import as_csv
from anodetect.report.logs import SENSORS_AT_FIRST, LogView


def show_log(view: LogView, key: str) -> None:
    if not (machines := list(view.machines)):
        return
    known = view.timeline.sensors
    machine = st.selectbox("Machine", machines, key=f"machine of {key}") if len(machines) > 1 else machines[0]
    sensors = st.multiselect("Sensors", known, known[:SENSORS_AT_FIRST], key=f"sensors of {key}")
    plot(view.overview(machine, sensors), f"overview of {key}")
    show("events", view.listed, len(view.events.table))
    if view.close_ups:
        title = st.selectbox("A closer look at", view.close_ups, key=f"event of {key}")
        plot(view.close_up(title), f"close-up of {key}")
    st.download_button(
        "Download all events",
        lambda: as_csv(view.events.table) or "",
        "events.csv",
        "text/csv",
        f"events of {key}",
        on_click="ignore",
    )

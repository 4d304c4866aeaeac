"""Sensor logs: tables whose rows depend on those before them."""

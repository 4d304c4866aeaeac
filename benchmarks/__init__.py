"""Accuracy, speed and memory. Run each module from the checkout: `python -m benchmarks.NAME`."""

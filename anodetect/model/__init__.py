"""A calibrated model: fitted, asked, explained, saved and loaded."""

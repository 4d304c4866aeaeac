"""P-values, thresholds, false discovery rates and metrics. Nothing here knows of models."""

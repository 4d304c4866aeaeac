"""The commands. Only this package knows Hydra's runtime and W&B."""

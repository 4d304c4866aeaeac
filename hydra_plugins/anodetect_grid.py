"""anodetect's default sweeper. Hydra finds sweepers only in this package, and imports it for every application."""

from typing import Any

from hydra.core.plugins import Plugins
from hydra.plugins.sweeper import Sweeper
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig


class GridSweeper(Sweeper):
    def __init__(self, params: Any = None) -> None:
        """`params` are read from the config, with the rest."""

    def setup(self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig) -> None:
        self.hydra_context, self.task_function, self.config = hydra_context, task_function, config

    def launcher_for(self, config: DictConfig) -> Any:
        assert self.hydra_context is not None
        return Plugins.instance().instantiate_launcher(self.hydra_context, self.task_function, config)

    def sweep(self, arguments: list[str]) -> None:
        from anodetect.cli.sweep import run_grid

        assert self.config is not None
        run_grid(self.config, self.launcher_for)

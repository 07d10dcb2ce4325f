"""Configure Hydra's launchers and sweepers, such as submitit and Optuna."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hydra import compose
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException, MissingConfigException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from lab.config.groups import isolate_hydra, quote_for_hydra
from lab.config.overrides import get_override_key, parse_hydra_override
from lab.config.settings import summarize_error
from lab.errors import InputError, make_unknown_choice_error

HYDRA_KEY_PREFIXES = ("hydra/launcher", "hydra.launcher.", "hydra/sweeper", "hydra.sweeper.")
INSTALL_COMMANDS = {
    "submitit_slurm": 'pip install ".[cluster]"',
    "submitit_local": 'pip install ".[cluster]"',
    "cluster": 'pip install ".[cluster]"',
    "optuna": "pip install hydra-optuna-sweeper",
}
# Hydra only distributes the swept values. The prefix stops it from reading them as config groups.
JOB_OVERRIDE_PREFIX = "+job."
MAX_REQUEUES = 20  # by default, submitit does not requeue a job after a timeout


@dataclass(frozen=True)
class LauncherConfig:
    overrides: tuple[str, ...] = ()
    has_launcher: bool = False  # a launcher other than Hydra's basic one runs the jobs
    is_search: bool = False  # a sweeper other than Hydra's basic one selects the jobs
    cpus_per_job: int | None = None
    gpus_per_job: int | None = None
    is_slurm: bool = False

    def run_sweep(
        self, task: Callable[[list[str]], Any], sweep: Sequence[str], directory: Path
    ) -> Any:
        """Have Hydra call `task` with each job's `key=value` overrides."""
        quiet = ["hydra/job_logging=none", "hydra/hydra_logging=none", "hydra.output_subdir=null"]
        sweep_dir = f"hydra.sweep.dir={quote_for_hydra(str(directory.absolute()))}"
        axes = [JOB_OVERRIDE_PREFIX + axis for axis in sweep]

        def run_job(_: object) -> Any:
            overrides = HydraConfig.get().overrides.task
            return task([override.removeprefix(JOB_OVERRIDE_PREFIX) for override in overrides])

        # The only public entry point for a multirun, `hydra.main`, does not return the results.
        with isolate_hydra():
            hydra: Any = GlobalHydra.instance().hydra
        return hydra.multirun(None, run_job, [*self.overrides, *quiet, sweep_dir, *axes], False)


def parse_launcher_config(arguments: Sequence[str]) -> LauncherConfig:
    overrides = [argument for argument in arguments if get_override_key(argument) != "hydra.mode"]
    for key in map(get_override_key, overrides):
        if not key.startswith(HYDRA_KEY_PREFIXES):
            raise InputError(
                f"'{key}' has no effect: only Hydra's launcher and sweeper settings are supported. "
                "To set the output directory, use output_dir= and study=."
            )
    if not overrides:
        return LauncherConfig()
    hydra = _compose_hydra_config(overrides).hydra
    has_launcher, is_search = (
        hydra.runtime.choices[key] != "basic" for key in HYDRA_KEY_PREFIXES[::2]
    )
    launcher: Any = OmegaConf.to_container(hydra.launcher)
    if launcher.get("tasks_per_node", 1) * launcher.get("nodes", 1) != 1:
        raise InputError("A run is one task on one node. For more devices, set trainer.devices.")
    requeue_key = "hydra.launcher.max_num_timeout"
    if launcher.get("max_num_timeout") == 0 and requeue_key not in map(get_override_key, overrides):
        overrides.append(f"{requeue_key}={MAX_REQUEUES}")
    cpus, gpus = launcher.get("cpus_per_task"), launcher.get("gpus_per_node")
    is_slurm = launcher["_target_"].endswith("SlurmLauncher")
    return LauncherConfig(tuple(overrides), has_launcher, is_search, cpus, gpus, is_slurm)


def _compose_hydra_config(overrides: list[str]) -> Any:
    for argument in overrides:
        if parse_hydra_override(argument).is_sweep_override():
            raise InputError(
                f"'{get_override_key(argument)}' applies to the whole study. Set one value."
            )
    try:
        with isolate_hydra():
            return compose(None, overrides, return_hydra_config=True)
    except MissingConfigException as error:
        group, _, name = str(error.missing_cfg_file).rpartition("/")
        if name in INSTALL_COMMANDS:
            raise InputError(
                f"{group}={name} is not installed. Run: {INSTALL_COMMANDS[name]}"
            ) from None
        raise make_unknown_choice_error(group, name, error.options or []) from None
    except (HydraException, OmegaConfBaseException) as error:
        raise InputError(
            f"{summarize_error(error)} Check the key's name and value, and choose the launcher or "
            "sweeper that has it, as in hydra/launcher=submitit_slurm."
        ) from None

"""Configuration of Hydra's launchers."""

from lab.config.request import parse_request


def test_slurm_jobs_requeue_by_default(parse_experiment):
    text = "defaults:\n- override /hydra/launcher: submitit_slurm\nhydra: {launcher: {mem_gb: 2}}"
    assert "hydra.launcher.max_num_timeout=20" in parse_experiment(text).launcher_config.overrides
    overridden = parse_experiment(text, "hydra.launcher.max_num_timeout=0").launcher_config
    assert overridden.has_launcher
    assert "hydra.launcher.max_num_timeout=20" not in overridden.overrides
    assert parse_request(["hydra/launcher=cluster"]).launcher_config.gpus_per_job == 1

"""Isolation from the caller's Hydra instance."""

import hydra
from hydra.core.global_hydra import GlobalHydra

from lab.config.groups import CONF_DIRECTORY
from lab.config.request import parse_run_config


def test_composition_preserves_the_callers_hydra_instance():
    with hydra.initialize_config_dir(str(CONF_DIRECTORY / "init"), version_base="1.3"):
        parse_run_config(["norm=output", "ffn=bilinear", "position=none", "schedule=wsd"])
        assert "_target_" in hydra.compose("xavier")
    assert not GlobalHydra.instance().is_initialized()

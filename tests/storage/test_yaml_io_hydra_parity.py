"""`read_yaml` and OmegaConf parse the same values."""

import yaml
from omegaconf import OmegaConf

from lab.config.groups import EXPERIMENTS_DIRECTORY
from lab.storage.yaml_io import read_yaml


def test_read_yaml_parses_values_like_omegaconf(tmp_path):
    edge_cases = tmp_path / "odd.yaml"
    edge_cases.write_text(
        "a: [1e-3, 1E4, -2.5e3, 1_000, .5, 1., 2020-01-01, ~, 'x', yes, 1e, 0x10]"
    )
    for path in [edge_cases, *EXPERIMENTS_DIRECTORY.glob("*.yaml")]:
        expected = OmegaConf.to_container(OmegaConf.load(path))
        assert yaml.dump(read_yaml(path)) == yaml.dump(expected)

"""Simulated studies with a complete report, written once because figures are slow."""

import pytest

from lab.report.publish import write_report
from tests.support.report_outputs import EDGE_CASE_NAMES
from tests.support.synthetic_studies import write_study


@pytest.fixture(scope="session")
def grid_study(tmp_path_factory):
    def simulate_result(variant, seed):
        depth = int(variant["depth"])
        loss = 2 - 0.1 * (variant["norm"] == "post") - depth / 100
        return {"val_loss": loss, "flops_per_token": depth, "val_loss_at_128": 3.0}

    axes = {"norm": ["pre", "post"], "depth": ["2", "4", "24"], "lr": ["1e-3", "1e-2"]}
    directory = write_study(
        tmp_path_factory.mktemp("grid_study"), axes, outcome=simulate_result, within=["depth"]
    )
    write_report(directory)
    return directory


@pytest.fixture(scope="session")
def edge_case_study(tmp_path_factory):
    directory = tmp_path_factory.mktemp("edge_case_study")
    write_report(
        write_study(directory, {"name": EDGE_CASE_NAMES}, question="<img src=x>", claim="<script>")
    )
    return directory

"""`scale=K` multiplies the training FLOPs by K."""

import pytest

from lab.config.request import parse_request
from lab.report.text.commands import (
    format_reproduce_command,
)
from lab.stats.results import Results
from lab.study.planner import build_plan
from lab.study.resume import resolve_study
from tests.support.study_outputs import (
    load_variant_groups,
)


def build_planned_configs(command_line, tmp_path):
    study = resolve_study(parse_request([*command_line.split(), f"output_dir={tmp_path}"]))
    return [spec.config for spec in build_plan(study).requested_specs]


def test_scale_multiplies_flops_and_reuses_unscaled_run(project):
    assert project.run_command("steps=40") == 1
    assert project.run_command("steps=40 ffn=relu,swiglu scale=0.5,1,4") == 5
    assert project.manifest.within == ["scale"]
    runs = {name: group.runs[0].result for name, group in load_variant_groups(project).items()}
    for scale in (0.5, 4):
        baseline = runs[f"ffn=relu scale={scale}"]
        unit_flops = runs["ffn=relu scale=1"].train_flops
        assert baseline.train_flops / unit_flops == pytest.approx(scale, rel=0.03)
        assert runs[f"ffn=swiglu scale={scale}"].steps == baseline.steps
    assert runs["ffn=relu scale=4"].params > runs["ffn=relu scale=1"].params

    project.move_directory()
    assert project.run_command("steps=40 ffn=relu,swiglu scale=0.5,1,4 baseline=swiglu") == 0
    command = format_reproduce_command(Results.from_directory(project.study_directory))
    assert project.run_printed_commands(command) == 0
    assert project.run_command("steps=40 scale=4 recipe=classic") == 0


def test_variants_with_different_heads_keep_equal_width_and_steps(tmp_path):
    two_heads, eight_heads = build_planned_configs("depth=1 width=64 heads=2,8 scale=4", tmp_path)
    assert (two_heads.width, two_heads.steps) == (eight_heads.width, eight_heads.steps)
    assert two_heads.width > 64 and eight_heads.head_size % 2 == 0

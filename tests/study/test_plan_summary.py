"""The notes that are printed with a plan."""

import pytest


def test_plan_lists_overridden_recipe_settings(project):
    project.run_command("recipe=steady lr=0.015 steps=7 dry_run=true")
    assert "recipe=steady does not apply its steps=200," in project.stdout
    project.run_command("recipe=steady steps=200 dry_run=true")
    assert "does not apply" not in project.stdout


@pytest.mark.parametrize(
    ("arguments", "note"),
    [
        ("attention.window=null,500", "attention.window=500 are the same model"),
        ("heads=2 attention.kv_heads=null,2", "attention.kv_heads=2 are the same model"),
        ("width=32 ffn=relu,swiglu ffn.hidden=99 match=params", "width=32 and ffn.hidden=66"),
        ("norm=pre,post within=norm", "no variant has a baseline"),
        ("attention.window=500", "masks nothing"),
        ("steps=20,40 scale=1,4", "At steps=40, scale=4 gives"),
        ("warmup=100", "never reaches lr"),
    ],
)
def test_plan_prints_note_for_unexpected_settings(run_sweep, capsys, arguments, note):
    run_sweep("attention.window=null,2", "dry_run=true")
    assert note not in capsys.readouterr().out
    run_sweep(*arguments.split(), "dry_run=true")
    assert note in capsys.readouterr().out

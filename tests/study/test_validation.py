"""Invalid requests are rejected before any training."""

import pytest

from lab.config.request import parse_request
from lab.errors import InputError
from lab.study.validation import validate_request
from tests.support.project import SMALL_ARGUMENTS


def test_gauntlet_experiment_accepts_any_swept_key():
    request = parse_request(["experiment=gauntlet", "block=sequential,parallel"])
    validate_request(request)
    assert request.baseline == {"block": "sequential"} and len(request.variant_specs) == 12


@pytest.mark.parametrize(
    ("command_line", "message"),
    [
        ("scale=0", "scale=0 is not valid"),
        ("scale=true", "should be a number"),
        ("scale=1+4", "applies to the whole run"),
        ("sacle=2", "Did you mean 'scale'"),
        ("ablate=true", "needs variants"),
        ("scale=1,4 match=compute", "needs variants"),
        ("steps=4,8 match=time", "also differ in steps"),
        ("norm=pre,post match=time trainer.devices=2", "Use match=compute"),
        ("norm=pre,post match=time chosen_steps=3", "chosen_steps"),
        ("""norm=pre,post 'chosen_steps={"norm=pre": 3}'""", "Remove it"),
        ("optimizer=adamw,muon optimizer.momentum=0.8,0.9 ablate=true", "has no optimizer.mom"),
        ("experiment=gauntlet", "such as ffn=relu,mine.py"),
        ("depth=80 width=65536", "weights and its optimizer alone"),
        ("batch_size=100000 context=64 width=4096", "raise accumulate"),
        ("width=8,32 match=params", "cannot shrink width=32"),
        ("width=8,32 match=flops", "cannot shrink width=32"),
        ("ffn.hidden=8,1024 match=params", "cannot size ffn.hidden=1024"),
        ("ffn.hidden=8,1024 match=flops", "cannot size ffn.hidden=1024"),
        ("width=8,64 match=compute", "gives width=64 only 0.[0-9]+ steps"),
        ("recipe=steady trainer.devices=2 trainer.strategy=fsdp", "optimizer=adamw"),
    ],
)
def test_invalid_budget_request_raises_input_error(project, command_line, message):
    with pytest.raises(InputError, match=message):
        project.run_command(
            command_line, small="" if "gauntlet" in command_line else SMALL_ARGUMENTS
        )
    assert not project.trained_jobs


@pytest.mark.parametrize(
    ("command_line", "message"),
    [
        ("seed=auto", "no variant here has a baseline"),
        ("norm=pre,post within=norm seed=auto", "no variant here has a baseline"),
        ("norm=pre,post hydra/sweeper=optuna seed=auto", "A search gets no verdict"),
        ("norm=pre,post seed=0,1 max_seeds=9", "max_seeds has no effect without seed=auto"),
        ("norm=pre,post first_seed=9", "first_seed has no effect without seed=auto"),
        ("norm=pre,post seed=auto max_seeds=2", "max_seeds"),
        ("norm=pre,post seed=0,auto", "cannot be in a list"),
        ("norm=pre,post seed=Auto", "or seed=auto"),
        ("norm=pre,post seed=auto tune=lr first_seed=999990", "are for tuning"),
    ],
)
def test_invalid_auto_seed_request_raises_input_error(project, command_line, message):
    with pytest.raises(InputError, match=message):
        project.run_command(command_line)
    assert not (project.directory / "outputs").exists()

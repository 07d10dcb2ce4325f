"""The splits and prompts of `task=dates`."""

import pytest

from lab.errors import InputError
from tests.support.attention_runs import train_date_model
from tests.support.tiny_tasks import load_tiny_task


@pytest.fixture
def date_run(tmp_path_factory):
    return train_date_model(tmp_path_factory.getbasetemp())


@pytest.mark.parametrize(
    ("prompt", "expected"),
    [
        ("1er Août 2021", "2021-08-01"),
        ("29 février 2024", "2024-02-29"),
        ("3 mars 2026", "2026-03-03"),
        (" le 03  DECEMBRE1987\n", "1987-12-03"),
    ],
)
def test_date_prompt_is_normalized(date_run, prompt, expected, caplog):
    assert date_run.generate(prompt) == expected
    assert not caplog.text


@pytest.mark.parametrize(
    ("prompt", "message"),
    [
        ("29 février 2023", "calendar has no"),
        ("3 March 2026", "'march' is not in"),
        ("3 mars 26", "not a day, a month and a year"),
        ("2026-03-03", "not a day, a month and a year"),
    ],
)
def test_invalid_date_raises_input_error(date_run, prompt, message):
    with pytest.raises(InputError, match=message):
        date_run.generate(prompt)


def test_year_outside_training_range_logs_warning(date_run, caplog):
    date_run.generate("14 juillet 1789")
    assert "1950 to 2049" in caplog.text


def test_no_validation_date_is_in_training():
    task = load_tiny_task("task=dates")
    train, held_out = (
        set(map(task.tokenizer.decode, split.targets.to_lists()))
        for split in (task.train, task.held_out)
    )
    assert len(held_out) == 1000 and not train & held_out
    assert {"2026-03-03", "2024-02-29"} <= train | held_out

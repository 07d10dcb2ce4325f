"""Runs and figure helpers for the tests of attention maps."""

from functools import cache

import lab
from lab.inference.trained_run import TrainedRun
from lab.model import build
from tests.support.runs import build_tiny_config, run_lab


@cache
def train_date_model(base_directory):
    """Train once per session, for the tests of both date prompts and attention maps."""
    settings = ["task=dates", "width=32", "heads=4", "batch_size=32", "steps=300", "lr=0.01"]
    study = run_lab(base_directory / "date_model", *settings, "precision=32")
    return lab.load(study.run_directories[0])


def build_untrained_run(tokenizer, *settings):
    config = build_tiny_config("init=xavier", *settings)
    return TrainedRun(None, config, build(config, tokenizer.size).eval(), tokenizer, None)


def list_figure_texts(figure):
    return [text.get_text() for text in figure.texts]

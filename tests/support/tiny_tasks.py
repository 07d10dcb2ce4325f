"""Load tiny tasks, and read their batches."""

import numpy as np

from lab.tasks import IGNORE, load_task
from tests.support.runs import build_tiny_config


def sample_batch(task, size=50):
    return task.batch(np.random.default_rng(0), size)


def load_tiny_task(*arguments):
    return load_task(build_tiny_config(*arguments))


def collect_validation_targets(task, size=7, context=None):
    batches = task.validation(size, None, context)
    return np.concatenate([batch.targets[batch.targets != IGNORE] for batch in batches])

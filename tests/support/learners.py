"""Build tiny learners that are ready to train."""

from lab.tasks import load_task
from lab.training.device import detect_environment
from lab.training.step import Learner
from tests.support.runs import build_tiny_config


def build_learner(*arguments, device="cpu", precision="32"):
    config = build_tiny_config(*arguments)
    environment = detect_environment(device).model_copy(update={"precision": precision})
    learner = Learner(config, load_task(config), environment)
    learner.model.to(device)
    learner.initialize_optimizers()
    return learner

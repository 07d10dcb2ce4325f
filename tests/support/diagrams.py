"""Helpers for tests of `lab.describe`."""

from lab.diagrams.description import describe_model
from tests.support.models import VOCAB_SIZE, build_model_config


def trace_single_layer(*arguments):
    (nodes,) = describe_model(build_model_config(*arguments), VOCAB_SIZE).layer_traces.values()
    return nodes

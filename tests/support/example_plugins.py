"""The shipped example plug-ins."""

from tests.support.paths import EXAMPLE_PLUGINS

EXAMPLES = {
    "ffn": "normformer_ffn.py",
    "attention": "gated_attention.py",
    "normalizer": "dynamic_tanh.py",
    "norm": "layer_scale.py",
    "block": "macaron.py",
}
EXAMPLE_OVERRIDES = [f"{key}={EXAMPLE_PLUGINS / name}" for key, name in EXAMPLES.items()]

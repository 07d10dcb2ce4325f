"""Loading a plug-in file, and the error message for each kind of invalid plug-in."""

import pytest

import lab
from lab.checks.suite import run_preflight_checks
from lab.errors import InputError
from lab.model import build
from lab.plugins.loader import import_plugin_module, load_plugin_subclass
from tests.support.models import (
    VOCAB_SIZE,
)
from tests.support.plugin_checks import (
    format_ffn_source,
    write_plugin,
)
from tests.support.runs import build_tiny_config

INVALID_PLUGINS = {
    "syntax": ("def f(:", r"line 5: SyntaxError"),
    "import": ("import absent_package", r"line 5: ModuleNotFoundError"),
    "exit": ("raise SystemExit(0)", r"line 5: SystemExit"),
    "no class": ("x = 1", r"defines 0 subclasses of lab.model.Branch"),
    "two classes": (format_ffn_source() + "class Other(Mine): pass", r"defines 2 subclasses"),
    "no forward": ("class Mine(Branch): pass", r"line 5: Mine has no `forward`"),
    "constructor": (
        format_ffn_source().replace("self, parts", "self"),
        r"line 7: .*__init__\(self, parts\)",
    ),
    "signature": (
        format_ffn_source().replace("x, context", "x"),
        r"line 12: .*forward\(self, x, context\)",
    ),
    "building": (format_ffn_source(setup="parts.config.widht"), r"line 11: AttributeError"),
    "forward": (format_ffn_source("x = F.linear(x, torch.ones(3, 3))"), r"line 13: RuntimeError"),
    "only at length": (format_ffn_source("assert x.shape[1] < 16"), r"line 13: AssertionError"),
    "only in bf16": (
        format_ffn_source("self.project(x).detach().numpy()"),
        r"line 13: .*precision=32",
    ),
    "misspelt": ("class Mine(FeedForward):\n def foward(self, x, c): pass", r"mean `forward`"),
    "plain list": (
        format_ffn_source(setup="self.more = [nn.Linear(2, 2)]"),
        r"self\.more .*nn\.ModuleList",
    ),
    "idle loss": (
        format_ffn_source("context.add_loss(x.detach().square().mean())"),
        r"has no gradient",
    ),
    "backward": (format_ffn_source("x = x.exp(); x += 1"), r"RuntimeError: .*inplace"),
}


@pytest.mark.parametrize(("source", "message"), INVALID_PLUGINS.values(), ids=INVALID_PLUGINS)
def test_invalid_plugin_raises_one_line_error_with_location(tmp_path, source, message):
    with pytest.raises(InputError, match=rf"mine\.py.*{message}") as error_info:
        run_preflight_checks(build_tiny_config(write_plugin(tmp_path, "ffn", source)), VOCAB_SIZE)
    assert "\n" not in str(error_info.value)


def test_missing_or_edited_file_raises_input_error(tmp_path):
    with pytest.raises(InputError, match="Cannot read the plug-in"):
        build_tiny_config(f"ffn={tmp_path}/absent.py")
    config = build_tiny_config(write_plugin(tmp_path, "ffn", format_ffn_source()))
    write_plugin(tmp_path, "ffn", format_ffn_source("x = -x"))
    load_plugin_subclass.cache_clear(), import_plugin_module.cache_clear()  # as in a worker
    with pytest.raises(InputError, match="changed after"):
        build(config, VOCAB_SIZE)


WIRING = "class Mine(Wiring):\n def forward(self, x, layers, context): return layers[0](x, context)"
UNSHIFTED = """
from lab.tasks import Batch, SyntheticTask
class Mine(SyntheticTask):
    symbols = "ab"
    def batch(self, rng, size):
        rows = rng.integers(2, size=(size, 4))
        return Batch(rows, rows)
"""


@pytest.mark.parametrize(
    ("key", "source", "message"),
    [
        (
            "ffn",
            format_ffn_source("return x, 0"),
            r"branches\.ffn \(.*mine\.py, line 6\) returns tuple",
        ),
        (
            "ffn",
            format_ffn_source("return x[..., :3]"),
            r"branches\.ffn \(.*mine\.py, line 6\) returns \(",
        ),
        ("wiring", WIRING, r"line 6: TypeError: layer\(\) takes 1 positional"),
        ("task", UNSHIFTED, "each token as its own target"),
    ],
    ids=["tuple", "shape", "wiring", "unshifted"],
)
def test_study_reports_invalid_plugin_before_training(tmp_path, key, source, message):
    settings = {"task": "recall", "depth": 1, "width": 16, "steps": 1, "output_dir": tmp_path}
    settings[key] = write_plugin(tmp_path, key, source).partition("=")[2]
    with pytest.raises(InputError, match=message):
        lab.train(*(f"{name}={value}" for name, value in settings.items()))

"""Broken plug-ins, and helpers that run the checks on them."""

import sys
import textwrap

from lab.checks.suite import CHECKS, run_checks
from tests.support.user_files import PLUGIN_HEADER

FFN_TEMPLATE = """
class Mine(Branch):
    def __init__(self, parts):
        super().__init__(parts)
        self.layer = parts.module_path[0]
        self.project, self.output = parts.projection(hidden=8), parts.output(8)
        {setup}
    def forward(self, x, context):
        {body}
        return self.output(self.project(x).relu())
"""
BATCH_NORM = """
class Mine(Normalizer):
    def __init__(self, size, config):
        super().__init__(size, config)
        self.norm = nn.BatchNorm1d(size, affine=False)
    def forward(self, x):
        return self.weight * (self.norm(x.mT).mT if x.shape[1] > 1 else x)
"""
WRONG_OFFSET = """
class Mine(Position):
    def embed(self, x, positions):
        return x + (torch.arange(x.shape[1])[:, None] * torch.arange(x.shape[2])).sin()
"""
NO_CACHE = """
class Mine(Branch):
    def __init__(self, parts):
        super().__init__(parts)
        self.project, self.output = parts.projection(value=16), parts.output(16)
    def forward(self, x, context):
        return self.output(self.project(x).cumsum(dim=1))
"""
ATTENTION_TEMPLATE = """
from dataclasses import replace
from lab.model.position import Rotary
class Mine(SelfAttention):
    def forward(self, x, context):
        return super().forward(x, replace(context, {change}))
"""
NO_MASK = ATTENTION_TEMPLATE.format(change="mask=replace(context.mask, causal=False)")
NO_PADDING = ATTENTION_TEMPLATE.format(change="mask=replace(context.mask, padding=None)")


def format_ffn_source(body="pass", setup="pass"):
    return FFN_TEMPLATE.format(body=body, setup=setup)


def write_plugin(directory, key, source):
    path = directory / "mine.py"
    path.write_text(PLUGIN_HEADER + textwrap.dedent(source), "utf-8")
    return f"{key}={path}"


def find_check_failures(config, *names):
    results = run_checks(config, names or tuple(CHECKS))
    return {name: failure for name, failure, _ in results if failure}


def run_command(module, monkeypatch, capsys, *arguments):
    """Call `module.main()`. Return its exit status, and its stdout followed by its stderr."""
    monkeypatch.setattr(sys, "argv", ["command", *map(str, arguments)])
    try:
        module.main()
    except SystemExit as exit_error:
        return exit_error.code, "".join(capsys.readouterr())
    return 0, "".join(capsys.readouterr())

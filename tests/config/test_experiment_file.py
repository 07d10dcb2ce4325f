"""Parsing of valid and invalid experiment files."""

import random

import pytest

from lab.config.request import parse_request
from lab.errors import InputError

NAMES = ["1.1", "1.10", "on", "off", "null", "010", "big model", "2024-01-01", "می‌رود", "a=b"]
AXIS = "axes:\n  shape:\n" + "".join(f"    {n}: {{depth: {d}}}\n" for d, n in enumerate(NAMES, 1))
BILLION_LAUGHS = "a0: &a0 [x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]\n" for n in range(7)
)
ALIAS_CHAIN = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(200))
FLAT_STYLE = "question: Déjà vu?\nnorm: post\nlr: 1e-3\nffn: [relu, swiglu]\nseed: [0, 1]\n"
HYDRA_STYLE = """# @package _global_
defaults:
  - override /norm: post
  - _self_
question: Déjà vu?
lr: 1e-3
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      ffn: relu,swiglu
      seed: range(2)
"""


def get_depths(request):
    return {spec.variant["shape"]: spec.config.depth for spec in request.variant_specs}


def test_axis_value_names_are_parsed_as_text(parse_experiment):
    assert get_depths(parse_experiment(AXIS)) == {
        name: depth for depth, name in enumerate(NAMES, 1)
    }
    shuffled_names = random.Random(0).sample(NAMES, len(NAMES))
    assert (
        list(get_depths(parse_experiment(AXIS, f"shape={','.join(shuffled_names)}")))
        == shuffled_names
    )


@pytest.mark.parametrize("name", NAMES)
def test_any_value_name_can_be_selected_or_be_the_baseline(parse_experiment, name):
    assert get_depths(parse_experiment(AXIS, f"shape={name}")) == {name: NAMES.index(name) + 1}
    assert parse_experiment(AXIS, f"baseline={name}").baseline == {"shape": name}
    assert parse_experiment(AXIS, f"baseline=shape={name}").baseline == {"shape": name}
    if name != "null":  # `baseline: null` unsets the key
        assert parse_experiment(f"{AXIS}baseline: {name}").baseline == {"shape": name}
        assert parse_experiment(f"{AXIS}baseline: {{shape: {name}}}").baseline == {"shape": name}


@pytest.mark.parametrize("text", [r"Does ${\alpha}$ help?", "no", "1.10", "???"])
def test_question_is_parsed_as_text(parse_experiment, text):
    assert parse_experiment(f"question: {text}").options.question == text


def test_yaml_aliases_and_merge_keys_are_resolved(parse_experiment):
    text = "axes:\n  shape:\n    a: &a {depth: 3, width: 32}\n    b: {<<: *a, width: 64}\n"
    assert get_depths(parse_experiment(text)) == {"a": 3, "b": 3}


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        (BILLION_LAUGHS, "over 30,000 values"),
        (ALIAS_CHAIN, "20 levels"),
        ("lr: " + "[" * 3000 + "]" * 3000, "20 levels"),
        ("lr: '" + "${" * 3000 + "}" * 3000 + "'", "20 levels"),
        ("lr: &a [*a]", "contains itself"),
        ("lr: *a", "undefined alias"),
        ("#" * 300_000, "256 KiB"),
        ("lr: " + "9" * 5000, "cannot read"),
        ("lr: !!python/object/apply:os.getpid []", "not valid YAML"),
        ("? [a]\n: 1", "not valid YAML"),
    ],
    ids=range(10),
)
def test_invalid_or_oversized_yaml_raises_input_error(parse_experiment, text, expected_message):
    with pytest.raises(InputError, match=expected_message):
        parse_experiment(text)


@pytest.mark.parametrize("text", [FLAT_STYLE, HYDRA_STYLE, FLAT_STYLE.replace("\n", "\r\n")])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_experiment_file_equals_its_command_line(parse_experiment, text, encoding):
    request = parse_experiment(text, name="mine.yml", encoding=encoding)
    expected = parse_request(["norm=post", "lr=1e-3", "ffn=relu,swiglu", "seed=0,1"])
    assert (request.variant_specs, request.seeds) == (expected.variant_specs, [0, 1])
    assert request.options.question == "Déjà vu?"


def test_experiment_file_accepts_command_line_sweep_syntax(parse_experiment):
    request = parse_experiment("seed: range(2)\nlr: 1e-3, 1e-2\nnorm: pre,post\nquestion: a,b")
    expected = parse_request(["seed=0,1", "lr=1e-3,1e-2", "norm=pre,post"])
    assert (request.variant_specs, request.seeds) == (expected.variant_specs, [0, 1])
    assert request.options.question == "a,b"


def test_relative_plugin_label_is_independent_of_working_directory(parse_experiment, tmp_path):
    (tmp_path / "mine.py").write_text("import lab.model\nclass Mine(lab.model.FeedForward): pass")
    _, plugin_spec = parse_experiment("ffn: [relu, mine.py]").variant_specs
    assert plugin_spec.variant == {"ffn": "mine.py"}
    assert plugin_spec.config.ffn.plugin.path == str(tmp_path / "mine.py")


def test_named_axes_combine_with_sizes_and_overrides(parse_experiment):
    text = (
        "axes:\n  shape:\n    deep: {depth: 8, width: 32}\n    wide: {depth: 1, width: 96}\n"
        "sizes:\n  gpu: {steps: 9000}\n"
    )

    def list_shapes(*arguments):
        configs = [spec.config for spec in parse_experiment(text, *arguments).variant_specs]
        return [(config.depth, config.width, config.steps == 9000) for config in configs]

    assert list_shapes() == [(8, 32, False), (1, 96, False)]
    assert list_shapes("size=gpu", "shape=wide") == [(1, 96, True)]
    assert list_shapes("depth=2") == [(2, 32, False), (2, 96, False)]


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("dropuot: 0.1", "Did you mean 'dropout'"),
        ("axes: {shape: {deep: {dpeth: 3}}}", "Did you mean 'depth'"),
        ("norm: pre\nnorm: post", "line 2"),
        ("norm: [pre", "not valid YAML"),
        ("- norm", "key: value"),
        ("", "empty"),
        ("seeds: 3", "Did you mean 'seed'"),
        ("attention.window: [4, 8]\nattention: {window: 4}", "'attention.window' twice"),
        ("lr: 1\naxes: {lr: [2, 3]}", "'lr' twice"),
        ("lr: [1, 2]\naxes: {pace: {slow: {lr: 3}}}", "both set lr"),
        ("attention.window: [None, 16]", "write null"),
        ("task: {name: text}", "`task: text`"),
    ],
)
def test_invalid_experiment_file_raises_input_error(parse_experiment, text, expected_message):
    with pytest.raises(InputError, match=expected_message):
        parse_experiment(text)


def test_user_file_overrides_builtin_experiment_of_the_same_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    builtin_request = parse_request(["experiment=quickstart"])
    (tmp_path / "quickstart.yaml").write_text("depth: 7")
    assert builtin_request.variant_specs[0].config.depth != 7
    assert parse_request(["experiment=quickstart.yaml"]).variant_specs[0].config.depth == 7


@pytest.mark.parametrize("text", [FLAT_STYLE, HYDRA_STYLE])
def test_command_line_overrides_experiment_file(parse_experiment, text):
    request = parse_experiment(text, "norm=pre", "ffn=gelu", "seed=5")
    (spec,) = request.variant_specs
    assert (spec.config.norm.name, spec.config.ffn.name, request.seeds) == ("pre", "gelu", [5])

"""Sequential and parallel layouts match their equations."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close

from lab.model import build
from tests.support.models import (
    EXACT_TOLERANCES,
    VOCAB_SIZE,
    build_model_config,
    build_perturbed_model,
    compute_outputs_and_gradients,
    sample_model_config,
)


def iter_matching_parameters(layer, reference):
    """Yield each parameter of `reference`, with the parameters of `layer` that it concatenates."""
    attention, ffn = layer.branches["attention"], layer.branches["ffn"]
    pairs = [(reference.linear1, ffn.project), (reference.linear2, ffn.output)]
    pairs += [(reference.self_attn.out_proj, attention.output)]
    pairs += [
        (getattr(reference, f"norm{n}"), p.norm) for n, p in enumerate(layer.placements.values(), 1)
    ]
    inputs = [(reference.self_attn, [attention.project])]
    if "cross" in layer.branches:
        cross = layer.branches["cross"]
        pairs += [(reference.multihead_attn.out_proj, cross.output)]
        inputs += [(reference.multihead_attn, [cross.project, cross.project_memory])]
    for attribute in ("weight", "bias"):
        for reference_module, module in pairs:
            yield getattr(reference_module, attribute), [getattr(module, attribute)]
        for reference_module, modules in inputs:
            yield (
                getattr(reference_module, f"in_proj_{attribute}"),
                [getattr(module, attribute) for module in modules],
            )


@pytest.mark.parametrize("kernel", ["matmul", "sdpa"])
@pytest.mark.parametrize("norm", ["pre", "post"])
@pytest.mark.parametrize("arch", ["encoder", "decoder", "encoder_decoder"])
def test_sequential_layer_matches_torch_layer(arch, norm, kernel):
    settings = (f"norm={norm}", f"attention.kernel={kernel}", "position=none", "bias=true")
    stack = build_perturbed_model(build_model_config(*settings, arch=arch)).double().stack
    layer, has_cross_attention = stack.layers[0], arch == "encoder_decoder"
    layer_class = nn.TransformerDecoderLayer if has_cross_attention else nn.TransformerEncoderLayer
    reference = layer_class(16, 2, 64, 0.0, batch_first=True, norm_first=norm == "pre").double()
    parameter_pairs = list(iter_matching_parameters(layer, reference))
    assert len(parameter_pairs) == len(list(reference.parameters()))
    for weight, lab_weights in parameter_pairs:
        weight.data = torch.cat(lab_weights).detach()

    torch.manual_seed(0)
    x, memory = (torch.randn(3, n, 16, dtype=torch.float64, requires_grad=True) for n in (5, 7))
    lengths = torch.tensor([[7], [4], [1]])
    padding, source_padding = torch.arange(5) >= lengths, torch.arange(7) >= lengths
    future = torch.ones(5, 5, dtype=torch.bool).triu(1)
    if has_cross_attention:
        context = stack.build_contexts(x, None, memory, source_padding, None)[0]
        expected = reference(x, memory, future, memory_key_padding_mask=source_padding)
    else:
        context = stack.build_contexts(x, padding, None, None, None)[0]
        expected = reference(x, future if arch == "decoder" else None, padding)
    actual, direction = layer(x, context), torch.randn_like(x)
    assert_close(actual, expected, **EXACT_TOLERANCES)
    inputs = [x, memory] if has_cross_attention else [x]
    gradients = [
        torch.autograd.grad(y, inputs, direction, retain_graph=True) for y in (actual, expected)
    ]
    assert_close(*gradients, **EXACT_TOLERANCES)
    (actual + expected).backward(direction)
    for weight, lab_weights in parameter_pairs:
        assert_close(
            torch.cat([part.grad for part in lab_weights]), weight.grad, **EXACT_TOLERANCES
        )


@pytest.mark.parametrize("seed", range(6))
def test_fused_parallel_layer_matches_unfused(seed):
    config = sample_model_config(seed, block="parallel")
    fused, unfused = (
        build_perturbed_model(config.replace_settings({"block.fused": is_fused})).double()
        for is_fused in (True, False)
    )
    assert fused.stack.layers[0].fused and not unfused.stack.layers[0].fused
    assert_close(
        compute_outputs_and_gradients(fused),
        compute_outputs_and_gradients(unfused),
        **EXACT_TOLERANCES,
    )


@pytest.mark.parametrize(
    ("norm", "equation"),
    [
        ("pre", lambda x, f, norm: x + f(norm(x))),
        ("post", lambda x, f, norm: norm(x + f(x))),
        ("sandwich", lambda x, f, norm: x + norm(f(norm(x)))),
        ("output", lambda x, f, norm: x + norm(f(x))),
        ("deepnorm", lambda x, f, norm: norm(2**0.25 * x + f(x))),
    ],
)
def test_parallel_layer_applies_placement_to_branch_sum(norm, equation):
    stack = build(
        build_model_config("block=parallel", f"norm={norm}", "init=xavier"), VOCAB_SIZE
    ).stack
    layer, x = stack.layers[0], torch.linspace(-9, 9, 160).sin().view(2, 5, 16)
    context = stack.build_contexts(x, None, None, None, None)[0]

    def sum_branches(x):
        return layer.branches["attention"](x, context) + layer.branches["ffn"](x, context)

    assert_close(layer(x, context), equation(x, sum_branches, lambda x: F.layer_norm(x, [16])))


def test_unshared_norms_apply_per_parallel_branch():
    stack = build_perturbed_model(
        build_model_config("block=parallel", "block.shared_norm=false")
    ).stack
    layer, x = stack.layers[0], torch.linspace(-9, 9, 160).sin().view(2, 5, 16)
    context = stack.build_contexts(x, None, None, None, None)[0]
    updates = [f(layer.placements[name].norm(x), context) for name, f in layer.branches.items()]
    assert_close(layer(x, context), x + sum(updates))


@pytest.mark.parametrize("block", ["sequential", "parallel", "examples/plugins/macaron.py"])
def test_short_conv_precedes_every_branch(block):
    stack = build_perturbed_model(build_model_config("short_conv=2", f"block={block}")).stack
    layer, inputs = stack.layers[0], {}
    for name, branch in layer.branches.items():
        for role, part in {"conv": layer.short_convs[name], "branch": branch}.items():
            part.register_forward_pre_hook(
                lambda _, x, key=(name, role): inputs.update({key: x[0]})
            )
    stack(torch.randn(2, 5, 16))
    for name in layer.branches:
        x, (previous_weight, current_weight) = (
            inputs[name, "conv"],
            layer.short_convs[name].weight.T,
        )
        assert_close(
            inputs[name, "branch"],
            x + current_weight * x + previous_weight * F.pad(x, (0, 0, 1, -1)),
        )

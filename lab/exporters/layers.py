"""Convert one layer's weights to the names and layouts of transformers' architectures."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from lab.config.schema import ModelConfig
from lab.exporters.weights import LayerWeights, StateDict, compute_padded_size
from lab.model.init import build_init

MIXER_PATH, FFN_PATH = "branches.attention", "branches.ffn"
GATED_FFN_NAMES = ("gate_proj", "up_proj", "down_proj")
LATENT_EPS = 1e-6  # transformers has no setting for the norms of DeepSeek's latents


def convert_pre_norms(layer: LayerWeights) -> StateDict:
    return layer.convert_branch_norms("input_layernorm", "post_attention_layernorm")


def convert_output_norms(layer: LayerWeights, norm: str = "norm") -> StateDict:
    return layer.convert_branch_norms(
        "post_attention_layernorm", "post_feedforward_layernorm", norm
    )


def convert_gemma_norms(layer: LayerWeights) -> StateDict:
    return {
        **layer.convert_branch_norms("input_layernorm", "pre_feedforward_layernorm"),
        **convert_output_norms(layer, "output_norm"),
    }


def convert_gpt2_layer(layer: LayerWeights) -> StateDict:
    attention = {
        "c_attn": torch.cat(_split_attention_projection(layer)),
        "c_proj": layer.get_augmented_matrix(f"{MIXER_PATH}.output"),
    }
    mlp = {
        "c_fc": layer.get_augmented_matrix(f"{FFN_PATH}.project"),
        "c_proj": layer.get_augmented_matrix(f"{FFN_PATH}.output"),
    }
    linears = layer.convert_linears(attention, "attn") | layer.convert_linears(mlp, "mlp")
    # GPT-2 stores its matrices as (inputs, outputs).
    return {
        **layer.convert_branch_norms("ln_1", "ln_2"),
        **{name: weight.t() for name, weight in linears.items()},
    }


def convert_neox_branches(layer: LayerWeights) -> StateDict:
    attention = {
        "query_key_value": _interleave_heads(
            _split_attention_projection(layer), layer.config.heads
        ),
        "dense": layer.get_augmented_matrix(f"{MIXER_PATH}.output"),
    }
    mlp = {
        "dense_h_to_4h": layer.get_augmented_matrix(f"{FFN_PATH}.project"),
        "dense_4h_to_h": layer.get_augmented_matrix(f"{FFN_PATH}.output"),
    }
    return layer.convert_linears(attention, "attention") | layer.convert_linears(mlp, "mlp")


def convert_attention(
    layer: LayerWeights, output_name: str = "o_proj", norm_name: str = "norm"
) -> StateDict:
    config, gain_offset = layer.config, layer.conventions.gain_offset
    q, k, v, *gate = _split_attention_projection(layer)
    matrices = {
        "q_proj": _interleave_heads([q, *gate], config.heads),
        "k_proj": k,
        "v_proj": v,
        output_name: layer.get_augmented_matrix(f"{MIXER_PATH}.output"),
    }
    weights = layer.convert_linears(matrices, "self_attn")
    if config.attention.qk_norm:
        weight = "norm.weight" if config.attention.qk_norm == "whole" else "weight"
        for role, scale in (("q", _compute_query_scale(config, config.head_size)), ("k", 1)):
            gain = _permute_rope_features(layer[f"{MIXER_PATH}.{role}_norm.{weight}"], config)
            weights[f"self_attn.{role}_{norm_name}.weight"] = gain * scale - gain_offset
    if config.attention.sinks:
        weights["self_attn.sinks"] = layer[f"{MIXER_PATH}.attend.sinks"]
    return weights


def _split_attention_projection(layer: LayerWeights) -> list[Tensor]:
    """Return the query, key and value matrices, and the gate matrix if there is one."""
    config, project = layer.config, layer.get_augmented_matrix(f"{MIXER_PATH}.project")
    q_size, kv_size = config.heads * config.head_size, config.kv_heads * config.head_size
    gate_size = [q_size] if config.attention.gate else []
    q, k, *others = project.split([q_size, kv_size, kv_size, *gate_size])
    if not config.attention.qk_norm:  # a QK norm would cancel the scale, so its gain is scaled
        q = q * _compute_query_scale(config, config.head_size)
    return [_permute_rope_features(q, config), _permute_rope_features(k, config), *others]


def _compute_query_scale(config: ModelConfig, size: int) -> float:
    """μP divides the logits by d, where transformers divides by √d."""
    return build_init(config).attention_scale(size) / size**-0.5


def _permute_rope_features(rows: Tensor, config: ModelConfig) -> Tensor:
    """The lab's RoPE pairs feature 2i with 2i + 1. transformers pairs i with i + size / 2."""
    size = config.rotary_size if config.position.name == "rope" else 0
    order = [*range(0, size, 2), *range(1, size, 2), *range(size, config.head_size)]
    return rows.unflatten(0, (-1, config.head_size))[:, order].flatten(0, 1)


def _interleave_heads(projections: Sequence[Tensor], heads: int) -> Tensor:
    """Concatenate `projections` so that their rows are grouped by head, not by projection."""
    return torch.cat([rows.unflatten(0, (heads, -1)) for rows in projections], dim=1).flatten(0, 1)


def convert_latent_attention(layer: LayerWeights) -> StateDict:
    config, kv_up = layer.config, layer.get_augmented_matrix(f"{MIXER_PATH}.kv_up")
    rotary, kv_rank = config.rotary_size, kv_up.shape[1] - 1
    project = layer.get_augmented_matrix(f"{MIXER_PATH}.project")
    q, latent, key = project.tensor_split([-kv_rank - rotary, -rotary])
    eps_scale = (LATENT_EPS / config.normalizer.eps) ** 0.5
    matrices = {
        "kv_a_proj_with_mqa": torch.cat([latent * eps_scale, key]),
        "kv_b_proj": _interleave_heads(kv_up.chunk(2), config.heads),
        "o_proj": layer.get_augmented_matrix(f"{MIXER_PATH}.output"),
    }
    norms = layer.convert_norm("self_attn.kv_a_layernorm", f"{MIXER_PATH}.kv_norm")
    if config.attention.q_rank:
        matrices["q_a_proj"] = q * eps_scale
        norms |= layer.convert_norm("self_attn.q_a_layernorm", f"{MIXER_PATH}.q_norm")
        q = layer.get_augmented_matrix(f"{MIXER_PATH}.q_up")
    q = q.unflatten(0, (config.heads, -1)).roll(-rotary, dims=1)  # the rotary features go last
    scale = _compute_query_scale(config, rotary + config.head_size)
    matrices["q_b_proj" if config.attention.q_rank else "q_proj"] = q.flatten(0, 1) * scale
    return norms | layer.convert_linears(matrices, "self_attn")


def convert_qwen3_next_mixer(layer: LayerWeights) -> StateDict:
    config = layer.config
    if config.attention.name == "softmax":
        return convert_attention(layer)
    key_size = config.heads * config.head_size
    value_heads = config.heads * config.attention.values_per_key
    sizes = [key_size] * 2 + [value_heads * config.head_size] * 2 + [value_heads] * 2
    projections = layer.get_augmented_matrix(f"{MIXER_PATH}.project").split(sizes)
    matrices = {
        "in_proj_qkvz": _interleave_heads(projections[:4], config.heads),
        "in_proj_ba": _interleave_heads(projections[4:], config.heads),
        "out_proj": layer.get_augmented_matrix(f"{MIXER_PATH}.output"),
    }
    return layer.convert_linears(matrices, "linear_attn") | {
        "linear_attn.conv1d.weight": layer[f"{MIXER_PATH}.conv.weight"][:, None],
        "linear_attn.A_log": layer[f"{MIXER_PATH}.log_rate"],
        "linear_attn.dt_bias": layer[f"{MIXER_PATH}.decay_bias"],
        "linear_attn.norm.weight": layer[f"{MIXER_PATH}.norm.weight"],  # has no gain offset
    }


def convert_lfm2_layer(layer: LayerWeights) -> StateDict:
    weights = layer.convert_branch_norms("operator_norm", "ffn_norm")
    weights |= layer.convert_linears(
        _convert_gated_ffn(layer, FFN_PATH, ("w1", "w3", "w2")), "feed_forward"
    )
    if layer.config.attention.name == "softmax":
        return weights | convert_attention(layer, output_name="out_proj", norm_name="layernorm")
    matrices = {
        "in_proj": layer.get_augmented_matrix(f"{MIXER_PATH}.project"),
        "out_proj": layer.get_augmented_matrix(f"{MIXER_PATH}.output"),
    }
    weights["conv.conv.weight"] = layer[f"{MIXER_PATH}.conv.weight"][:, None]
    return weights | layer.convert_linears(matrices, "conv")


def convert_ffn(layer: LayerWeights) -> StateDict:
    return layer.convert_linears(_convert_gated_ffn(layer, FFN_PATH), "mlp")


def _convert_gated_ffn(
    layer: LayerWeights, module: str, names: Sequence[str] = GATED_FFN_NAMES
) -> StateDict:
    """Return the gate, up and down matrices. An expert's hidden size is padded with zeros."""
    hidden = layer.config.hidden
    padding = compute_padded_size(hidden) - hidden if layer.config.ffn.experts > 1 else 0
    project = layer.get_augmented_matrix(f"{module}.project")
    gate, up = (F.pad(matrix, (0, 0, 0, padding)) for matrix in project.chunk(2))
    down = F.pad(layer[f"{module}.output.weight"], (0, padding))
    down = torch.column_stack([down, layer.get_bias(f"{module}.output")])
    return dict(zip(names, (gate, up, down), strict=True))


def _convert_routed_experts(
    layer: LayerWeights, prefix: str, names: Sequence[str] = GATED_FFN_NAMES
) -> StateDict:
    weights = layer.convert_linears(
        {"gate": layer.get_augmented_matrix(f"{FFN_PATH}.router.project")}, prefix
    )
    for index in range(layer.config.ffn.experts):
        expert = _convert_gated_ffn(layer, f"{FFN_PATH}.experts.{index}", names)
        weights |= layer.convert_linears(expert, f"{prefix}.experts.{index}")
    return weights


def _merge_shared_experts(layer: LayerWeights, prefix: str) -> StateDict:
    """Merge the shared experts, which have no biases, by concatenating their hidden units."""
    experts = [
        _convert_gated_ffn(layer, f"{FFN_PATH}.shared.{index}")
        for index in range(layer.config.ffn.shared)
    ]
    return {
        f"{prefix}.{name}.weight": torch.cat([expert[name][:, :-1] for expert in experts], axis)
        for name, axis in zip(GATED_FFN_NAMES, (0, 0, 1), strict=True)
    }


def convert_mixtral_experts(layer: LayerWeights) -> StateDict:
    return _convert_routed_experts(layer, "block_sparse_moe", ("w1", "w3", "w2"))


def convert_deepseek_ffn(layer: LayerWeights) -> StateDict:
    ffn = layer.config.ffn
    if ffn.experts == 1:
        return convert_ffn(layer)
    has_bias = ffn.balance == "bias"
    bias = layer[f"{FFN_PATH}.router.selection_bias"] if has_bias else torch.zeros(ffn.experts)
    return {
        **_convert_routed_experts(layer, "mlp"),
        **_merge_shared_experts(layer, "mlp.shared_experts"),
        "mlp.gate.e_score_correction_bias": bias,
    }


def convert_qwen3_next_ffn(layer: LayerWeights) -> StateDict:
    if layer.config.ffn.experts == 1:
        return convert_ffn(layer)
    return {
        **_convert_routed_experts(layer, "mlp"),
        **_merge_shared_experts(layer, "mlp.shared_expert"),
        "mlp.shared_expert_gate.weight": layer[f"{FFN_PATH}.shared_gate.weight"],
    }


def convert_gpt_oss_experts(layer: LayerWeights) -> StateDict:
    """Stack the experts as (inputs, outputs), with gate and value units interleaved."""
    experts = [
        _convert_gated_ffn(layer, f"{FFN_PATH}.experts.{index}")
        for index in range(layer.config.ffn.experts)
    ]
    gate, up, down = (torch.stack([expert[name] for expert in experts]) for name in GATED_FFN_NAMES)
    weights = layer.convert_linears(
        {"router": layer.get_augmented_matrix(f"{FFN_PATH}.router.project")}, "mlp"
    )
    for name, matrices in (("gate_up", torch.stack([gate, up], 2).flatten(1, 2)), ("down", down)):
        weights[f"mlp.experts.{name}_proj"] = matrices[..., :-1].mT
        weights[f"mlp.experts.{name}_proj_bias"] = matrices[..., -1]
    return weights

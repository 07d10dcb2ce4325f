"""The architectures of transformers that the lab exports to."""

from collections.abc import Iterator

from lab.config.groups import GROUP_OPTIONS, get_option_target
from lab.config.schema import ModelConfig
from lab.exporters import configs, layers
from lab.exporters.base import Architecture, accept_any_value
from lab.exporters.weights import WeightConventions


def _allow_any(*keys: str) -> dict[str, object]:
    return dict.fromkeys(keys, accept_any_value)


# Sizes, training-only settings, and scales that the export folds into the weights.
BASE_RULES = {
    **_allow_any("depth", "width", "heads", "context", "eval_context", "vocab_size", "seed"),
    **_allow_any("dropout", "attention.dropout", "attention.kernel", "normalizer.eps"),
    **_allow_any("tie_embeddings", "scale_embeddings", "init.name", "init.std", "init.base_width"),
    **_allow_any("ffn.ratio", "ffn.hidden", "ffn.activation"),
    "ffn.name": lambda name: get_option_target("ffn", name) == get_option_target("ffn", "relu"),
    "final_norm.decoder": {None, True},
}
HEAD_RULES = _allow_any("attention.kv_heads", "attention.head_size")
ROPE_RULES = {"position.name": "rope", "position.base": accept_any_value}
UNUSED_POSITION_RULES = {
    "position.name": {"none", "rope"},
    **_allow_any("position.base", "position.fraction"),
}
RMSNORM_GLU_RULES = BASE_RULES | {"normalizer.name": "rmsnorm", "ffn.gated": True}
GROUPED_QUERY_RULES = RMSNORM_GLU_RULES | HEAD_RULES | ROPE_RULES
FULL_ATTENTION_RULES, SLIDING_WINDOW_RULES = {"attention.window": None}, {"attention.window": bool}
SOFTMAX_RULES = {"attention.name": "softmax", **HEAD_RULES, **ROPE_RULES, "attention.qk_norm": True}
DENSE_FFN_RULES = {"ffn.experts": 1, **_allow_any("ffn.ratio", "ffn.hidden")}
MIXTURE_RULES = DENSE_FFN_RULES | {
    "ffn.experts": lambda count: count > 1,
    "ffn.active": lambda count: count > 1,
    "ffn.balance": {"loss", "none"},
    "ffn.balance_rate": accept_any_value,
}
SHARED_EXPERT_RULES = MIXTURE_RULES | {"ffn.active": accept_any_value, "ffn.shared": bool}


def _find_head_conflicts(config: ModelConfig) -> Iterator[str]:
    """Yield conflicting keys: RoPE needs an even head size, and `heads` must divide `width`."""
    for layer in config.distinct_layer_configs:
        if layer.position.name == "rope" and layer.head_size % 2:
            yield "attention.head_size" if layer.attention.head_size else "heads"
        if layer.width % layer.heads:
            yield "heads"


def _find_expert_order_conflicts(config: ModelConfig) -> Iterator[str]:
    expert_counts = [layer.ffn.experts for layer in configs.list_layer_configs(config)]
    if expert_counts != sorted(expert_counts):
        yield "ffn.experts"


# If several architectures support a config, the first is used.
ARCHITECTURES = [
    Architecture(
        "GPT-2",
        "gpt2",
        "GPT2LMHeadModel",
        allowed_settings=BASE_RULES | {"position.name": "learned", "bias": accept_any_value},
        config_builders=[configs.build_gpt2_config],
        weight_converters=[layers.convert_gpt2_layer],
        conventions=WeightConventions("transformer", "wte", "h", "ln_f", always_has_bias=True),
    ),
    Architecture(
        "Llama",
        "llama",
        "LlamaForCausalLM",
        allowed_settings=GROUPED_QUERY_RULES | {"bias": accept_any_value},
        conflict_checks=[_find_head_conflicts],
        config_builders=[configs.build_llama_config],
        weight_converters=[layers.convert_pre_norms, layers.convert_attention, layers.convert_ffn],
    ),
    Architecture(
        "GPT-NeoX",
        "gpt_neox",
        "GPTNeoXForCausalLM",
        allowed_settings=BASE_RULES
        | ROPE_RULES
        | _allow_any("bias", "position.fraction", "block.shared_norm", "block.fused")
        | {"block.name": {"sequential", "parallel"}},
        config_builders=[configs.build_neox_config],
        weight_converters=[layers.convert_pre_norms, layers.convert_neox_branches],
        conventions=WeightConventions(
            "gpt_neox", "embed_in", "layers", "final_layer_norm", "embed_out", always_has_bias=True
        ),
    ),
    Architecture(
        "Qwen3",
        "qwen3",
        "Qwen3ForCausalLM",
        allowed_settings=GROUPED_QUERY_RULES | {"attention.qk_norm": True},
        layer_alternatives=[(FULL_ATTENTION_RULES, SLIDING_WINDOW_RULES)],
        conflict_checks=[_find_head_conflicts],
        config_builders=[configs.build_llama_config, configs.build_window_config],
        weight_converters=[layers.convert_pre_norms, layers.convert_attention, layers.convert_ffn],
    ),
    Architecture(
        "Gemma 3",
        "gemma3_text",
        "Gemma3ForCausalLM",
        allowed_settings=GROUPED_QUERY_RULES
        | {"norm.name": "sandwich", "attention.qk_norm": True, "logit_softcap": accept_any_value},
        layer_alternatives=[(FULL_ATTENTION_RULES | ROPE_RULES, SLIDING_WINDOW_RULES | ROPE_RULES)],
        conflict_checks=[_find_head_conflicts],
        config_builders=[
            configs.build_llama_config,
            configs.build_window_config,
            configs.build_gemma3_config,
        ],
        weight_converters=[
            layers.convert_gemma_norms,
            layers.convert_attention,
            layers.convert_ffn,
        ],
        conventions=WeightConventions(gain_offset=1, scales_embeddings=True),
    ),
    Architecture(
        "OLMo 2",
        "olmo2",
        "Olmo2ForCausalLM",
        allowed_settings=GROUPED_QUERY_RULES
        | {"norm.name": "output", "attention.qk_norm": "whole"},
        conflict_checks=[_find_head_conflicts],
        config_builders=[configs.build_llama_config],
        weight_converters=[
            layers.convert_output_norms,
            layers.convert_attention,
            layers.convert_ffn,
        ],
    ),
    Architecture(
        "SmolLM3",
        "smollm3",
        "SmolLM3ForCausalLM",
        allowed_settings=RMSNORM_GLU_RULES | HEAD_RULES | {"bias": accept_any_value},
        layer_alternatives=[(ROPE_RULES, {"position.name": "none"})],
        conflict_checks=[_find_head_conflicts],
        config_builders=[configs.build_llama_config, configs.build_smollm3_config],
        weight_converters=[layers.convert_pre_norms, layers.convert_attention, layers.convert_ffn],
    ),
    Architecture(
        "Mixtral",
        "mixtral",
        "MixtralForCausalLM",
        allowed_settings=GROUPED_QUERY_RULES
        | MIXTURE_RULES
        | {"attention.window": accept_any_value},
        conflict_checks=[_find_head_conflicts],
        config_builders=[configs.build_llama_config, configs.build_mixtral_config],
        weight_converters=[
            layers.convert_pre_norms,
            layers.convert_attention,
            layers.convert_mixtral_experts,
        ],
    ),
    Architecture(
        "DeepSeek-V3",
        "deepseek_v3",
        "DeepseekV3ForCausalLM",
        allowed_settings=RMSNORM_GLU_RULES
        | ROPE_RULES
        | {"attention.name": "latent"}
        | _allow_any("attention.head_size", "attention.kv_rank", "attention.q_rank")
        | _allow_any("position.fraction"),
        layer_alternatives=[
            (
                DENSE_FFN_RULES,
                SHARED_EXPERT_RULES
                | {"ffn.router": "sigmoid"}
                | _allow_any("ffn.balance", "ffn.routed_scale"),
            )
        ],
        conflict_checks=[_find_expert_order_conflicts],
        config_builders=[configs.build_llama_config, configs.build_deepseek_v3_config],
        weight_converters=[
            layers.convert_pre_norms,
            layers.convert_latent_attention,
            layers.convert_deepseek_ffn,
        ],
    ),
    Architecture(
        "gpt-oss",
        "gpt_oss",
        "GptOssForCausalLM",
        allowed_settings=GROUPED_QUERY_RULES
        | MIXTURE_RULES
        | {"ffn.name": "clamped", "ffn.activation": "quick_gelu", "attention.sinks": True}
        | _allow_any("ffn.limit", "bias"),
        layer_alternatives=[(FULL_ATTENTION_RULES, SLIDING_WINDOW_RULES)],
        conflict_checks=[_find_head_conflicts],
        config_builders=[
            configs.build_llama_config,
            configs.build_mixtral_config,
            configs.build_window_config,
            configs.build_gpt_oss_config,
        ],
        weight_converters=[
            layers.convert_pre_norms,
            layers.convert_attention,
            layers.convert_gpt_oss_experts,
        ],
        conventions=WeightConventions(always_has_bias=True),
    ),
    Architecture(
        "Qwen3-Next",
        "qwen3_next",
        "Qwen3NextForCausalLM",
        allowed_settings=RMSNORM_GLU_RULES
        | {"ffn.activation": "swish"},  # the DeltaNet layers use it too
        layer_alternatives=[
            (
                SOFTMAX_RULES | {"attention.gate": True, "position.fraction": accept_any_value},
                {"attention.name": "deltanet", **UNUSED_POSITION_RULES}
                | _allow_any(
                    "attention.head_size", "attention.conv_size", "attention.values_per_key"
                ),
            ),
            (DENSE_FFN_RULES, SHARED_EXPERT_RULES | {"ffn.shared_gate": True}),
        ],
        config_builders=[configs.build_llama_config, configs.build_qwen3_next_config],
        weight_converters=[
            layers.convert_pre_norms,
            layers.convert_qwen3_next_mixer,
            layers.convert_qwen3_next_ffn,
        ],
        conventions=WeightConventions(gain_offset=1),
    ),
    Architecture(
        "LFM2",
        "lfm2",
        "Lfm2ForCausalLM",
        allowed_settings=RMSNORM_GLU_RULES | {"ffn.activation": "swish"},
        layer_alternatives=[
            (
                SOFTMAX_RULES,
                {"attention.name": "conv", "attention.conv_size": accept_any_value}
                | UNUSED_POSITION_RULES,
            )
        ],
        conflict_checks=[_find_head_conflicts],
        config_builders=[configs.build_llama_config, configs.build_lfm2_config],
        weight_converters=[layers.convert_lfm2_layer],
        conventions=WeightConventions(final_norm="embedding_norm"),
    ),
]


def find_nearest_architecture(config: ModelConfig) -> Architecture:
    def compute_distance(architecture: Architecture) -> tuple[int, int]:
        """Count unsupported settings. Break ties by the count of unsupported group options."""
        unsupported = architecture.find_unsupported_settings(config)
        return len(unsupported), sum(
            setting.partition("=")[0] in GROUP_OPTIONS for setting in unsupported
        )

    return min(ARCHITECTURES, key=compute_distance)

# Qwen3-Next's architecture at the lab's size: 3 DeltaNet layers per gated softmax one, and experts.
norm: pre
normalizer: rmsnorm
normalizer.eps: 1e-6
ffn: swiglu
ffn.experts: 8
ffn.shared: 1
ffn.shared_gate: true
attention: 3xdeltanet+softmax
attention.values_per_key: 2
attention.kv_heads: 1
attention.qk_norm: true
attention.gate: true
position.base: 10000000
position.fraction: 0.25
init: gpt2
optimizer: adamw
optimizer.beta2: 0.95

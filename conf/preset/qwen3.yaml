# Qwen3's dense architecture at the lab's size: Llama's, with grouped queries and QK-norm.
norm: pre
normalizer: rmsnorm
normalizer.eps: 1e-6
ffn: swiglu
attention.kv_heads: 1
attention.qk_norm: true
position.base: 1000000
init: gpt2
optimizer: adamw
optimizer.beta2: 0.95

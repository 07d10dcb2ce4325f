# Gemma 3's architecture at the lab's size: 5 local layers per global one, and two RoPE bases.
norm: sandwich
normalizer: rmsnorm
normalizer.eps: 1e-6
ffn: geglu
ffn.activation: gelu_tanh
attention.kv_heads: 1
attention.qk_norm: true
attention.window: 5x32+null
position.base: 5x10000+1000000
tie_embeddings: true
scale_embeddings: true
init: gpt2
optimizer: adamw
optimizer.beta2: 0.95

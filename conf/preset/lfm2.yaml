# LFM2's architecture at the lab's size: two gated convolutions per attention layer.
norm: pre
normalizer: rmsnorm
ffn: swiglu
attention: 2xconv+softmax
attention.kv_heads: 1
attention.qk_norm: true
position.base: 1000000
tie_embeddings: true
init: gpt2
optimizer: adamw
optimizer.beta2: 0.95

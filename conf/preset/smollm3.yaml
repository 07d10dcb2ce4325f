# SmolLM3's architecture at the lab's size: Llama's, without RoPE in every fourth layer.
norm: pre
normalizer: rmsnorm
normalizer.eps: 1e-6
ffn: swiglu
attention.kv_heads: 1
position: 3xrope+none
position.base: 2000000
tie_embeddings: true
init: gpt2
optimizer: adamw
optimizer.beta2: 0.95

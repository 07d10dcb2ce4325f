# Mixtral's architecture at the lab's size: Llama's, with two of eight experts.
# Mixtral 8x7B is depth=32 width=4096 heads=32 attention.kv_heads=8 ffn.hidden=14336 vocab_size=32000.
norm: pre
normalizer: rmsnorm
ffn: swiglu
ffn.experts: 8
attention.kv_heads: 1
position.base: 1000000
init: gpt2
optimizer: adamw
optimizer.beta2: 0.95

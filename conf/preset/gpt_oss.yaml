# gpt-oss's architecture at the lab's size: alternating local and global layers, attention sinks,
# and clamped experts.
norm: pre
normalizer: rmsnorm
ffn: clamped
ffn.experts: 8
attention.kv_heads: 1
attention.sinks: true
attention.window: 32+null
position.base: 150000
bias: true
init: gpt2
optimizer: adamw
optimizer.beta2: 0.95

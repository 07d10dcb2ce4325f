# OLMo 2's architecture at the lab's size: norms on branch outputs, and QK-norm over all heads.
norm: output
normalizer: rmsnorm
normalizer.eps: 1e-6
ffn: swiglu
attention.qk_norm: whole
position.base: 500000
init: gpt2
optimizer: adamw
optimizer.beta2: 0.95

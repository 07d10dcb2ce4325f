# @package _global_
# Llama's architecture (Touvron et al. 2023, arXiv:2302.13971) at the lab's default size.
# Llama 7B is depth=32 width=4096 heads=32 ffn.hidden=11008 context=2048 vocab_size=32000 lr=3e-4.
defaults:
  - override /norm: pre
  - override /normalizer: rmsnorm
  - override /ffn: swiglu
  - override /position: rope
  - override /init: gpt2
  - override /optimizer: adamw

optimizer:
  beta2: 0.95

# @package _global_
# GPT-2's architecture (Radford et al. 2019) at the lab's default size.
# GPT-2 small is depth=12 width=768 heads=12 context=1024 vocab_size=50257 lr=6e-4.
defaults:
  - override /norm: pre
  - override /ffn: gelu
  - override /position: learned
  - override /init: gpt2
  - override /optimizer: adamw

ffn:
  activation: gelu_tanh
bias: true
tie_embeddings: true
dropout: 0.1
optimizer:
  beta2: 0.95

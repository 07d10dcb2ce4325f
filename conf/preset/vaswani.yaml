# @package _global_
# The base model of Vaswani et al. 2017 (arXiv:1706.03762), on the date task.
# With the paper's vocab_size=37000 it has 63,082,496 parameters.
defaults:
  - override /norm: post
  - override /ffn: relu
  - override /position: sinusoidal
  - override /init: xavier
  - override /schedule: inverse_sqrt
  - override /task: dates
  - override /optimizer: adamw

depth: 6
width: 512
heads: 8
bias: true
tie_embeddings: true
scale_embeddings: true
dropout: 0.1
attention:
  dropout: 0.0
steps: 100000
lr: 6.99e-4  # the peak of the paper's schedule, 1 / sqrt(width × warmup)
warmup: 4000
clip: null
label_smoothing: 0.1
optimizer:
  beta2: 0.98
  eps: 1e-9
  weight_decay: 0.0

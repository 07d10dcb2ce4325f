# @package _global_
# The fastest known settings that reach nanoGPT's CPU loss (1.886) on Tiny Shakespeare, on 2 cores.
# A short run gains most from a small model with a short attention window.
defaults:
  - override /ffn: relu2
  - override /position: rope
  - override /init: zero_out
  - override /optimizer: muon
  - override /schedule: wsd

depth: 2
width: 64
bias: true
attention:
  qk_norm: true
  window: 8
position:
  base: 50
batch_size: 16
steps: 250
lr: 2e-2
warmup: 0
clip: null
schedule:
  decay: 0.7
optimizer:
  beta1: 0.8
  beta2: 0.95
  weight_decay: 0.05
  momentum: 0.83
  lr_ratio: 1.5
trainer:
  evaluations: 4

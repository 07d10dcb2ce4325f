# @package _global_
# Gives narrow confidence intervals with little compute. benchmarks/recipes.py measures the cost.
defaults:
  - override /init: orthogonal
  - override /optimizer: muon
  - override /schedule: wsd

steps: 200
lr: 1.5e-2
warmup: null
clip: 1.0
schedule:
  decay: 0.6
optimizer:
  beta1: 0.8
  beta2: 0.95
  momentum: 0.85
  lr_ratio: 2
  weight_decay: 0.1

# @package _global_
defaults:
  - override /arch: encoder_decoder
  - override /optimizer: muon

task:
  _target_: lab.tasks.translation.Translation
depth: 2
width: 96
context: 128              # fits a source plus its target, for both values of arch
batch_size: 32
tie_embeddings: true
scale_embeddings: true
steps: 600
lr: 5e-3

# @package _global_
defaults:
  - override /arch: encoder

task:
  _target_: lab.tasks.masked.Masked
depth: 2
width: 64
context: 32
batch_size: 32
steps: 900
lr: 1e-2

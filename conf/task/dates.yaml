# @package _global_
defaults:
  - override /arch: encoder_decoder
  - override /position: sinusoidal

task:
  _target_: lab.tasks.dates.Dates
depth: 2
width: 64
context: 16
batch_size: 64
steps: 400
lr: 3e-3

# @package _global_
task:
  _target_: lab.tasks.copy.Copy
depth: 2
width: 32
heads: 2
context: 32
batch_size: 32
steps: 400
lr: 1e-2

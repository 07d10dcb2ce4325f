# @package _global_
task:
  _target_: lab.tasks.state.State
depth: 1
width: 32
context: 16
eval_context: 64
batch_size: 32
steps: 600
lr: 1e-2

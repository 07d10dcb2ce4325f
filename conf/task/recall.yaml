# @package _global_
task:
  _target_: lab.tasks.recall.Recall
depth: 2
width: 64
context: 16
batch_size: 32
steps: 600
lr: 3e-3

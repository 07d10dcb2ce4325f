question: Deep or wide?
preset: llama
task: text
task.path: sums.txt
axes:
  shape:
    deep: {depth: 2, width: 8}
    wide: {depth: 1, width: 12, norm: layer_scale.py}
match: params
heads: 2
context: 8
ffn.ratio: 1.5
steps: 20
lr: 2e-2
precision: 32
trainer.evaluations: 1
seed: [0, 1]

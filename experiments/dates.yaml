question: Does the classroom date translator learn dates it never saw, and can it learn sooner?
claim: An encoder-decoder learns to align each part of its output with its part of the source.
source: Vaswani et al. 2017, arXiv:1706.03762

task: dates
axes:
  recipe:
    classroom: {lr: 3e-4, warmup: 0, dropout: 0.1}
    brisk: {lr: 2e-3, warmup: 20, dropout: 0.0}
steps: [150, 400]
within: steps
metric: exact_match
seed: [0, 1, 2]

depth: 2
width: 64
heads: 8
bias: true
init: xavier
norm: post
final_norm: {decoder: true}
schedule: constant
optimizer: {weight_decay: 0.01, beta2: 0.999}

sizes:
  gpu: {steps: [150, 400, 4700], seed: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]}

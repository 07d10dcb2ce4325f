question: Which mixers can look a key up, copy selectively, and keep a state?
claim: >-
  Attention recalls better than convolutions and recurrences do. Only a recurrence that can flip its
  state, such as a delta net with β up to 2, learns parity.
source: arXiv:2312.04927; arXiv:2403.17844; arXiv:2411.12537

axes:
  mixer:
    softmax: {attention: softmax}
    conv: {attention: conv}
    deltanet: {attention: deltanet}
    flipping: {attention: deltanet, attention.max_beta: 2}
task: [recall, copy, state]
within: task
metric: accuracy
seed: auto
max_seeds: 9

sizes:
  gpu: {width: 128, batch_size: 128, steps: 5000}

question: Does a gated FFN beat a plain one with as many parameters?
claim: Gated FFNs reach a lower loss than ReLU at equal parameters and compute.
source: Shazeer 2020, arXiv:2002.05202

ffn: [relu, swiglu]   # a list is an axis, and its first value is the baseline
seed: [0, 1, 2, 3, 4]

depth: 2              # a single value applies to every run
width: 64
steps: 600
lr: 5e-3

sizes:                # selected with size=gpu
  gpu: {depth: 6, width: 384, heads: 6, context: 256, batch_size: 32, steps: 2000, lr: 1e-3}

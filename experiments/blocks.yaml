question: Which matters most, the norm's place, a parallel block or a gated FFN? Do they interact?
claim: Gating lowers the loss, and a parallel block costs a little quality in a small model.
source: Shazeer 2020, arXiv:2002.05202; Chowdhery et al. 2022, arXiv:2204.02311

norm: [pre, post]
block: [sequential, parallel]
ffn: [relu, gated]
seed: auto

depth: 4
width: 64
steps: 500
lr: 3e-3

sizes:
  gpu: {depth: 6, width: 384, heads: 6, context: 256, batch_size: 32, steps: 2000, lr: 1e-3}

question: Does Post-Norm need a warm-up where Pre-Norm does not?
claim: Post-Norm fails without a warm-up, and Pre-Norm trains as well without one.
source: Xiong et al. 2020, arXiv:2002.04745

init: [xavier, gpt2]
norm: [post, pre]
warmup: [100, 0]
within: [init, norm]  # so that each comparison varies only the warm-up
seed: [0, 1, 2, 3]

depth: 12
width: 64
steps: 200
lr: 3e-3

sizes:
  gpu: {width: 384, heads: 6, context: 256, batch_size: 32, steps: 2000, lr: 1e-3, warmup: [500, 0]}

question: With as many parameters, does a hybrid of attention and a cheaper mixer beat either alone?
claim: Three delta nets to each attention layer match attention on fewer tokens.
source: arXiv:2604.03444; Yang et al. 2024, arXiv:2412.06464

attention: [softmax, 3xdeltanet+softmax, deltanet, 3xconv+softmax, conv]
match: params
seed: auto
max_seeds: 20

recipe: steady
depth: 4
width: 64

sizes:
  gpu: {depth: 8, width: 384, heads: 6, context: 256, batch_size: 32, steps: 2000, lr: 5e-3}

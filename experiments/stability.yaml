question: What makes training forgive a poor learning rate? Does the best rate carry across widths?
claim: >-
  QK-norm and z-loss lower the sensitivity to the rate.
  Under μP the best rate stays put as the width grows.
source: Wortsman et al. 2023, arXiv:2309.14322

axes:
  design:
    plain: {init: gpt2}  # equals μP at its base width, except for the attention scale
    guarded: {init: gpt2, attention.qk_norm: true, z_loss: 1e-4}
    mup: {init: mup, init.base_width: 32}
width: [32, 128]
lr: [1e-3, 3e-3, 1e-2, 3e-2, 1e-1, 3e-1]
within: [width, lr]
seed: [0, 1, 2]

depth: 2
steps: 200

sizes:
  gpu: {width: [128, 512], depth: 6, context: 256, batch_size: 32, steps: 1000}

question: How does the gradient at initialisation change with the layer and the depth?
claim: >-
  The last layer's gradient stays level as a Post-Norm stack deepens, and falls under Pre-Norm.
  DeepNorm keeps a deep Post-Norm stack trainable.
source: Xiong et al. 2020, arXiv:2002.04745; Wang et al. 2022, arXiv:2203.00555

norm: [post, pre, deepnorm]
depth: [3, 6, 12, 24]
within: depth
seed: [0, 1, 2]

init: xavier
width: 64
steps: 100  # the per-layer plots answer the question; these steps show the effect on training
lr: 3e-3

sizes:
  gpu: {depth: [6, 12, 24, 48, 96], width: 512, heads: 8, context: 128, steps: 500, lr: 5e-4}

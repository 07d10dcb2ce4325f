question: Which FFN gives the lowest loss at equal parameters?
claim: GEGLU and SwiGLU are best, and every gated FFN beats ReLU.
source: Shazeer 2020, arXiv:2002.05202

ffn: [relu, gelu, swish, glu, bilinear, reglu, geglu, swiglu]
match: params
seed: [0, 1, 2, 3, 4]

depth: 2
width: 96
steps: 500
lr: 3e-3

sizes:
  gpu: {depth: 6, width: 384, heads: 6, context: 256, batch_size: 32, steps: 2000, lr: 1e-3}

question: Which of today's small changes to a block lower the loss, each on its own?
claim: >-
  An output gate, a value residual, short convolutions, a soft cap on the logits and richer wirings
  each lower the loss at little cost.
source: arXiv:2505.06708; arXiv:2410.17897; arXiv:2512.17351; arXiv:2408.00118; arXiv:2512.24880

attention.gate: [false, true]
attention.value_residual: [false, true]
short_conv: [null, 4]
logit_softcap: [null, 15]
wiring: [plain, embedding, unet, hyper]
ablate: true
seed: auto
max_seeds: 13

recipe: steady
depth: 4
width: 64

sizes:
  gpu: {depth: 6, width: 384, heads: 6, context: 256, batch_size: 32, steps: 2000, lr: 5e-3}

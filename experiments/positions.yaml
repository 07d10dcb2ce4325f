question: Which position scheme still works beyond the training length?
claim: ALiBi holds its loss at longer lengths, where sinusoids and RoPE break down.
source: Press et al. 2021, arXiv:2108.12409

position: [rope, sinusoidal, learned, alibi, none]
seed: [0, 1, 2, 3]
metric: val_loss_at_512

context: 64
eval_context: 512
depth: 2
width: 64
steps: 800
lr: 5e-3

sizes:
  gpu:
    {context: 256, eval_context: 2048, metric: val_loss_at_2048,
     depth: 6, width: 384, heads: 6, batch_size: 32, steps: 2000, lr: 1e-3}

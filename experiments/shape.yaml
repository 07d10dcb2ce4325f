question: At equal parameters, is it better to be deep or wide?
claim: With two layers or more, a 40-fold change of width / depth moves the loss by about 3%.
source: Kaplan et al. 2020, arXiv:2001.08361

depth: [4, 1, 2, 8, 16]
match: params  # the width below is the baseline's; the others are sized to its budget
tune: lr
tuning_seeds: 1
seed: [0, 1, 2, 3]

width: 64
steps: 400
lr: 4e-3

sizes:
  gpu: {width: 512, heads: 8, context: 256, batch_size: 32, steps: 2000, lr: 1e-3}

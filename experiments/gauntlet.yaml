# The full evaluation of one change. Add any key: experiment=gauntlet ffn=relu,mine.py
question: Does this design beat the baseline, does that hold, and how much compute is it worth?

match: params
tune: lr
tuning_seeds: 1
recipe: [classic, steady]
scale: [0.25, 1, 4]
seed: auto
max_seeds: 20

depth: 2
width: 64

sizes:
  gpu: {depth: 6, width: 384, heads: 6, context: 256, batch_size: 32, steps: 2000}

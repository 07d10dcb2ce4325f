question: Do experts beat a dense FFN with as many active parameters, and what are they worth?
claim: At equal active parameters, a mixture of experts trains about twice as fast.
source: Muennighoff et al. 2024, arXiv:2409.02060

ffn.experts: [1, 4, 16]   # 2 are active per token; their total size equals the dense FFN's
scale: [1, 4]
seed: auto
max_seeds: 9

recipe: steady
ffn: swiglu
depth: 2
width: 64

sizes:
  gpu: {depth: 6, width: 384, heads: 6, context: 256, batch_size: 32, steps: 2000, lr: 5e-3}

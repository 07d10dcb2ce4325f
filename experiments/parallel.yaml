question: Is a parallel block faster, and what does it cost in loss?
claim: It trains about 15% faster at large scale, with a small loss of quality that fades with size.
source: Chowdhery et al. 2022, arXiv:2204.02311

axes:
  layout:  # an axis whose values each set several keys
    sequential: {block: sequential}
    fused: {block: parallel}
    unfused: {block: parallel, block.fused: false}
width: [64, 128, 256]
within: width
seed: [0, 1, 2]

ffn: swiglu
depth: 2
steps: 200

sizes:
  gpu: {width: [256, 512, 1024], heads: 8, depth: 8, context: 256, steps: 2000, lr: 6e-4}

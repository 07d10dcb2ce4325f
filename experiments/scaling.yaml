question: Does the Llama block keep its lead over GPT-2's as compute grows?
claim: Loss falls as a power law of compute, and depends only weakly on the architecture.
source: Kaplan et al. 2020, arXiv:2001.08361

axes:
  design:
    gpt2: {ffn: gelu, position: learned, normalizer: layernorm}
    llama: {ffn: swiglu, position: rope, normalizer: rmsnorm}
  budget:
    xs: {depth: 1, width: 32, steps: 250, lr: 1e-2}
    s: {depth: 2, width: 48, steps: 400, lr: 6e-3}
    m: {depth: 2, width: 80, steps: 700, lr: 4e-3}
    l: {depth: 3, width: 112, steps: 1000, lr: 3e-3}
within: budget
seed: [0, 1, 2]

sizes:
  gpu:
    context: 256
    batch_size: 32
    axes:
      budget:
        xs: {depth: 2, width: 128, steps: 500, lr: 3e-3}
        s: {depth: 4, width: 192, steps: 1000, lr: 2e-3}
        m: {depth: 6, width: 256, steps: 2000, lr: 1.5e-3}
        l: {depth: 8, width: 384, steps: 3000, lr: 1e-3}

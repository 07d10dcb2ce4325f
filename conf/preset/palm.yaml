# @package _global_
# PaLM's architecture (Chowdhery et al. 2022, arXiv:2204.02311) at the lab's default size,
# with AdamW in place of Adafactor.
defaults:
  - override /block: parallel
  - override /norm: pre
  - override /ffn: swiglu
  - override /position: rope
  - override /optimizer: adamw

ffn:
  ratio: 6  # PaLM's gated FFN keeps the full 4 × width
attention:
  kv_heads: 1
tie_embeddings: true
z_loss: 1e-4

block:
  name: sequential
norm:
  name: post
normalizer:
  name: layernorm
  eps: 1.0e-05
ffn:
  name: relu
  activation: relu
  gated: false
  ratio: 1.0
  hidden: null
position:
  name: sinusoidal
  base: 10000.0
attention:
  kv_heads: null
  qk_norm: false
  window: null
  dropout: 0.0
  kernel: auto
arch:
  name: encoder_decoder
init:
  name: gpt2
  std: 0.02
depth: 1
encoder_depth: null
width: 8
heads: 2
context: 16
eval_context: null
vocab_size: null
bias: false
tie_embeddings: false
scale_embeddings: true
dropout: 0.0
final_norm:
  encoder: null
  decoder: null
seed: 0
task:
  name: dates
optimizer:
  name: adamw
  beta1: 0.9
  beta2: 0.99
  eps: 1.0e-08
  weight_decay: 0.1
schedule:
  name: cosine
  floor: 0.1
steps: 40
batch_size: 64
accumulate: 1
lr: 0.03
warmup: null
clip: 1.0
label_smoothing: 0.0
z_loss: 0.0
precision: auto
trainer:
  accelerator: auto
  devices: 1
  strategy: auto
  activation_checkpointing: false
  threads: 1
  log_every: 10
  evaluations: 2
  checkpoint_seconds: 30.0

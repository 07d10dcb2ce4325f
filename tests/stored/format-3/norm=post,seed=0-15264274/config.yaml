dropout: 0.0
block:
  name: sequential
norm:
  name: post
normalizer:
  name: layernorm
  eps: 1.0e-05
ffn:
  name: relu
  ratio: 1.0
  hidden: null
  experts: 1
  active: 2
  shared: 0
  shared_gate: false
  router: softmax
  routed_scale: 1.0
  balance: loss
  balance_rate: null
  activation: relu
  gated: false
position:
  name: sinusoidal
  base: 10000.0
attention:
  name: softmax
  head_size: null
  kv_heads: null
  qk_norm: false
  window: null
  dropout: 0.0
  kernel: auto
  gate: false
  sinks: false
  softcap: null
  value_residual: false
heads: 2
bias: false
short_conv: null
wiring:
  name: plain
arch:
  name: encoder_decoder
init:
  name: xavier
depth: 1
encoder_depth: null
width: 8
context: 16
eval_context: null
vocab_size: null
tie_embeddings: false
scale_embeddings: true
logit_softcap: null
final_norm:
  encoder: null
  decoder: null
seed: 0
task:
  name: dates
optimizer:
  name: adamw
  weight_decay: 0.1
  beta1: 0.9
  beta2: 0.99
  eps: 1.0e-08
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
precision: '32'
trainer:
  accelerator: auto
  devices: 1
  strategy: auto
  activation_checkpointing: false
  capture: true
  threads: null
  log_every: 10
  evaluations: 2
  checkpoint_seconds: 30.0

# DeepSeek-V3's architecture at the lab's size: latent attention and, after a dense layer, experts
# with bias-based load balancing. The original also compresses queries: set attention.q_rank.
norm: pre
normalizer: rmsnorm
normalizer.eps: 1e-6
ffn: swiglu
ffn.experts: 1+8...
ffn.shared: 1
ffn.router: sigmoid
ffn.routed_scale: 2.5
ffn.balance: bias
attention: latent
position.fraction: 0.5
init: gpt2
optimizer: adamw
optimizer.beta2: 0.95

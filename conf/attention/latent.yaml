_target_: lab.model.latent.LatentAttention
without: [kv_heads, qk_norm]

_target_: lab.model.attention.SelfAttention

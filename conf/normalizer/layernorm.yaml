_target_: lab.model.normalizer.LayerNorm

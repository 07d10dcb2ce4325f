_target_: lab.model.normalizer.RMSNorm

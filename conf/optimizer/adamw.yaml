_target_: lab.training.optimizers.AdamW

_target_: lab.training.schedules.WarmupStableDecay

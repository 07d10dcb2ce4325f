_target_: lab.training.schedules.Cosine

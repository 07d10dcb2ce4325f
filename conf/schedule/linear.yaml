_target_: lab.training.schedules.Linear

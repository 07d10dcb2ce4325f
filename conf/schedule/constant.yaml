_target_: lab.training.schedules.Constant

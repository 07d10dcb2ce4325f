_target_: lab.training.schedules.InverseSqrt

_target_: lab.model.position.Learned

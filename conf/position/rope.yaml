_target_: lab.model.position.Rotary

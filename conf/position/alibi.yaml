_target_: lab.model.position.ALiBi

_target_: lab.model.position.Position

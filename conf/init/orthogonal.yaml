_target_: lab.model.init.Orthogonal

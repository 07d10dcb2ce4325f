_target_: lab.model.residual.Output

_target_: lab.model.residual.Pre

_target_: lab.model.residual.DeepNorm

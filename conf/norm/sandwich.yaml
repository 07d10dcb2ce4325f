_target_: lab.model.residual.Sandwich

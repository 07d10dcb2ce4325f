_target_: lab.model.residual.Post

_target_: lab.model.block.Parallel

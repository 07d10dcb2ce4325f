_target_: lab.model.block.Sequential

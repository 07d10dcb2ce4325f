_target_: lab.model.init.ZeroOutput

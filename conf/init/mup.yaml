_target_: lab.model.init.MuP

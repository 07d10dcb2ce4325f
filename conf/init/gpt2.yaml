_target_: lab.model.init.GPT2

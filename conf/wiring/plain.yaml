_target_: lab.model.wiring.Plain

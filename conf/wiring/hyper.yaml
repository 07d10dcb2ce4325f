_target_: lab.model.wiring.Hyper

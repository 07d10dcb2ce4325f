_target_: lab.training.muon.Muon

_target_: lab.model.wiring.UNet

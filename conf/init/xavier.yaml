_target_: lab.model.init.Xavier

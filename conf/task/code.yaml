_target_: lab.tasks.code.Code

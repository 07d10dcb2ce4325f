_target_: lab.tasks.shakespeare.Shakespeare

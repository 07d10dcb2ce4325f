_target_: lab.tasks.text.Text

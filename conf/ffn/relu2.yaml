_target_: lab.model.feedforward.FeedForward
activation: relu2
gated: false

_target_: lab.model.feedforward.FeedForward
activation: relu
gated: false

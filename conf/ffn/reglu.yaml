_target_: lab.model.feedforward.FeedForward
activation: relu
gated: true

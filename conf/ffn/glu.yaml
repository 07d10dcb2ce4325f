_target_: lab.model.feedforward.FeedForward
activation: sigmoid
gated: true

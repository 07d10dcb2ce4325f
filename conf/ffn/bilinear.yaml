_target_: lab.model.feedforward.FeedForward
activation: identity
gated: true

_target_: lab.model.feedforward.FeedForward
activation: swish
gated: false

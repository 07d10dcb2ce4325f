_target_: lab.model.feedforward.FeedForward
activation: gelu
gated: false

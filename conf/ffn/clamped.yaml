_target_: lab.model.feedforward.Clamped
activation: quick_gelu
gated: true

name: geglu
activation: gelu
gated: true

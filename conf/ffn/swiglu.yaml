name: swiglu
activation: swish
gated: true

# @package _global_
position:
  _target_: lab.model.position.Sinusoidal
scale_embeddings: true  # otherwise the sinusoids dominate the token embeddings

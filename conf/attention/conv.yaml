# @package _global_
defaults:
  - override /position: none  # the convolution encodes token order

attention:
  _target_: lab.model.convolution.GatedConv
  without: [head_size, kv_heads, qk_norm, window, dropout, kernel, /position=rope, /position=alibi]

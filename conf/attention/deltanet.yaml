# @package _global_
defaults:
  - override /position: none  # the recurrence encodes token order

attention:
  _target_: lab.model.deltanet.DeltaNet
  without: [kv_heads, qk_norm, window, dropout, kernel, /position=rope, /position=alibi]

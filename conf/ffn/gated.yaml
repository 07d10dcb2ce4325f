defaults:
  - swiglu
  - _self_

name: swiglu

# @package _global_
# Thumbnails as vectors: the baseline that any representation should beat.
defaults:
  - /reduce: none
  - /normalize: l2
  - /classifier: nearest
  - _self_

size: 32

pipeline:
  _target_: torchfeat.Pipeline
  resize:
    _target_: torchfeat.Resize
    size: ${size}
  flatten:
    _target_: torchfeat.Flatten
  reduce: ${reduce}
  normalize: ${normalize}
  classifier: ${classifier}

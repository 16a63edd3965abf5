# @package _global_
# A pose as a linear function of the pixels, by canonical correlation analysis.
defaults:
  - /normalize: l2
  - _self_

size: 32
periods: 360  # of the pose; or a list with one for each parameter, and null where it does not come full circle

pipeline:
  _target_: torchfeat.Pipeline
  resize:
    _target_: torchfeat.Resize
    size: ${size}
  flatten:
    _target_: torchfeat.Flatten
  normalize: ${normalize}
  regress:
    _target_: torchfeat.CCA
    shrinkage: null
    periods: ${periods}

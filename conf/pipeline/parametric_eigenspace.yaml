# @package _global_
# Objects and their continuous poses, from the manifolds of their views (Murase and Nayar 1995).
defaults:
  - /normalize: l2
  - /reduce: pca
  - _self_

size: 64
periods: 360  # of the pose; or a list with one for each parameter, and null where it does not come full circle

reduce:
  n_components: 20

pipeline:
  _target_: torchfeat.Pipeline
  resize:
    _target_: torchfeat.Resize
    size: ${size}
  flatten:
    _target_: torchfeat.Flatten
  normalize: ${normalize}
  classifier:
    _target_: torchfeat.ParametricEigenspace
    subspace: ${reduce}
    periods: ${periods}
    smoothing: 0.0

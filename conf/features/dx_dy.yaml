# The joint histogram of first derivatives, which tells orientations apart.
_target_: torchfeat.Pipeline
derivatives:
  _target_: torchfeat.GaussianDerivatives
  features: [dx, dy]
  sigma: 2
histogram:
  _target_: torchfeat.Histogram
  bins: 32
  range: null
  kernel: linear
  group: 2
  grid: 1
  seed: ${seed}

# The gradients of intensity and two opponent colours, in axes that follow the first (Hall and Crowley 2000).
_target_: torchfeat.Pipeline
color:
  _target_: torchfeat.YC1C2
derivatives:
  _target_: torchfeat.GaussianDerivatives
  features: [dx, dy]
  sigma: [1, 2]
  color: separate
  steer: true
histogram:
  _target_: torchfeat.Histogram
  bins: [6, 1, 6, 6, 6, 6]  # The intensity's dy is 0 in those axes.
  range: null
  kernel: linear
  group: 6
  grid: 1
  seed: ${seed}

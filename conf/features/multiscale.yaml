# Magnitude against Laplacian at three scales, each in a histogram of its own.
_target_: torchfeat.Pipeline
derivatives:
  _target_: torchfeat.GaussianDerivatives
  features: [magnitude, laplacian]
  sigma: [1, 2, 4]
histogram:
  _target_: torchfeat.Histogram
  bins: 32
  range: null
  kernel: linear
  group: 2
  grid: 1
  seed: ${seed}

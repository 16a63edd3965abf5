# Gradient magnitude against the Laplacian, which does not change with rotation.
_target_: torchfeat.Pipeline
derivatives:
  _target_: torchfeat.GaussianDerivatives
  features: [magnitude, laplacian]
  sigma: 2
histogram:
  _target_: torchfeat.Histogram
  bins: 32
  range: null
  kernel: linear
  group: 2
  grid: 1
  seed: ${seed}

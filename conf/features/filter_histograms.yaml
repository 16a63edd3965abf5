# A histogram of the size of each filter's response.
_target_: torchfeat.Pipeline
filters:
  _target_: torchfeat.FilterBank
  kernels: mr8
  response: magnitude
  standardize: true
  step: 2
histogram:
  _target_: torchfeat.Histogram
  bins: 32
  range: null
  kernel: linear
  group: 1
  grid: 1
  seed: ${seed}

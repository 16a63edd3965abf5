# Colours without their brightness.
_target_: torchfeat.Pipeline
color:
  _target_: torchfeat.Chromaticity
histogram:
  _target_: torchfeat.Histogram
  bins: 32
  range: [0, 1]
  kernel: linear
  group: null
  grid: 1

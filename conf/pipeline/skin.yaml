# @package _global_
# Skin, or any colour of which apply.examples shows patches, by back-projection.
task: apply

data:
  color: rgb

apply:
  samples: [astronaut.png]
  sample_skin: true  # without examples or masks, learn from a sample face

histogram:
  _target_: torchfeat.Histogram
  bins: 64

skin:
  _target_: torchfeat.BackProjection
  histogram: ${histogram}
  against: background

pipeline:
  _target_: torchfeat.Pipeline
  colors:
    _target_: torchfeat.Chromaticity
  skin: ${skin}

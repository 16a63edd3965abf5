# @package _global_
# Histograms of the whole image, matched to the nearest known view (Swain and Ballard 1991; Schiele and Crowley 2000).
defaults:
  - /features: color_histogram
  - /classifier: nearest_histogram
  - _self_

data:
  color: rgb

pipeline:
  _target_: torchfeat.Pipeline
  features: ${features}
  classifier: ${classifier}

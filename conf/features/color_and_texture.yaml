# The colour histogram beside the multi-scale one.
defaults:
  - color_histogram@color
  - multiscale@texture
  - _self_

_target_: torchfeat.Concat

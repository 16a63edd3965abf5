# @package _global_
# HOG of the whole image at one size, for objects that fill it.
defaults:
  - /features: hog
  - /reduce: none
  - /classifier: linear_svm
  - _self_

size: [128, 128]

data:
  color: rgb

features:
  vector: true

pipeline:
  _target_: torchfeat.Pipeline
  resize:
    _target_: torchfeat.Resize
    size: ${size}
  features: ${features}
  reduce: ${reduce}
  classifier: ${classifier}

# @package _global_
# Scenes by their GIST (Oliva and Torralba 2001).
defaults:
  - /features: gist
  - /normalize: standardize
  - /classifier: rbf_svm
  - _self_

pipeline:
  _target_: torchfeat.Pipeline
  features: ${features}
  normalize: ${normalize}
  classifier: ${classifier}

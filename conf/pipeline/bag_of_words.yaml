# @package _global_
# Local descriptors, encoded as visual words and pooled in a pyramid. It is differentiable from end to end.
defaults:
  - /features: sift
  - /reduce: pca
  - /codebook: kmeans
  - /encoder: soft
  - /pool: pyramid
  - /normalize: none
  - /classifier: intersection_svm
  - _self_

pipeline:
  _target_: torchfeat.Pipeline
  features: ${features}
  reduce: ${reduce}
  words:
    _target_: torchfeat.BagOfWords
    encoder: ${encoder}
    pool: ${pool}
  normalize: ${normalize}
  classifier: ${classifier}

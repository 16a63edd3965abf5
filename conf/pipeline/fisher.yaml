# @package _global_
# Improved Fisher vectors (Perronnin, Sanchez and Mensink 2010), for a linear classifier.
defaults:
  - /features: sift
  - /reduce: pca
  - /codebook: mixture
  - /encoder: fisher
  - /pool: pyramid
  - /normalize: power
  - /classifier: linear_svm
  - _self_

pool:
  levels: [1, 2]
  weights: equal

pipeline:
  _target_: torchfeat.Pipeline
  features: ${features}
  reduce: ${reduce}
  words:
    _target_: torchfeat.BagOfWords
    encoder: ${encoder}
    pool: ${pool}
    normalize: null  # or cells, or words
  normalize: ${normalize}
  classifier: ${classifier}

# @package _global_
# Textures as histograms of typical filter responses (Varma and Zisserman 2005).
defaults:
  - /features: filter_bank
  - /codebook: kmeans
  - /encoder: hard
  - /classifier: chi2_svm
  - _self_

codebook:
  n_clusters: 400

pipeline:
  _target_: torchfeat.Pipeline
  features: ${features}
  words:
    _target_: torchfeat.BagOfWords
    encoder: ${encoder}
  classifier: ${classifier}

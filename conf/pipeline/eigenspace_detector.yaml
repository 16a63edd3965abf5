# @package _global_
# A detector that learns from the objects alone. It scores each window by its distance to their eigenspace.
# features=pixels is the classical form, which mistakes far more of the background.
defaults:
  - /features: hog_fine
  - /reduce: pca
  - _self_

task: train_detector

detection:
  window_pixels: 2560

reduce:
  n_components: 0.3

pipeline:
  _target_: torchfeat.SlidingWindowDetector
  features: ${features}
  scorer:
    _target_: torchfeat.EigenspaceScorer
    subspace: ${reduce}
    normalize: true
    reject: 0.05  # the share of objects that may be missed
  window: null  # [height, width]; null follows the training data
  margin: 0
  padding: 0
  min_scale: 1.0
  max_scale: null
  scale_step: 1.1
  threshold: 0.0
  mirror: true

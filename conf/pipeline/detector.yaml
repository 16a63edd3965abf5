# @package _global_
# A sliding-window detector, trained from folders of crops or from a COCO file.
defaults:
  - /features: hog
  - /classifier: linear_svm
  - _self_

task: train_detector

data:
  color: rgb

pipeline:
  _target_: torchfeat.SlidingWindowDetector
  features: ${features}
  scorer: ${classifier}
  window: null  # [height, width]; null follows the training data, and so does the margin
  margin: 0
  dilation: 1
  min_scale: 1.0
  max_scale: null
  scale_step: 1.1
  padding: null
  threshold: 0.0
  overlap: 0.3
  clip: true
  mirror: true
  mining_rounds: 2
  max_negatives: 4000
  seed: ${seed}

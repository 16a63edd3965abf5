# @package _global_
# Defects, as the distance of local features to the eigenspace of good images.
defaults:
  - /features: raw_patches
  - /reduce: pca
  - _self_

task: inspect
size: null  # [height, width]; null is that of the training images, shrunk to at most 256 a side

data:
  color: rgb

reduce:
  n_components: 0.99

pipeline:
  _target_: torchfeat.Pipeline
  resize:
    _target_: torchfeat.Resize
    size: ${size}
  anomaly:
    _target_: torchfeat.SubspaceAnomaly
    features: ${features}
    subspace: ${reduce}
    inside: true
    sigma: 4.0
    reject: 0.02  # the share of good images that may be called defective

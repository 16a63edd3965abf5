# @package _global_
# Fisherfaces, or with reduce=pca eigenfaces. It may also answer "not a face" and "unknown person".
defaults:
  - /normalize: none
  - /reduce: lda
  - /classifier: nearest
  - _self_

size: [56, 46]
pca_components: 0.95  # with reduce=pca

classifier:
  measure: cosine

pipeline:
  _target_: torchfeat.Pipeline
  resize:
    _target_: torchfeat.Resize
    size: ${size}
  flatten:
    _target_: torchfeat.Flatten
  normalize: ${normalize}
  classifier:
    _target_: torchfeat.FaceRecognizer
    subspace: ${reduce}
    classifier: ${classifier}
    reject: 0.05  # the share of known people's images that may be taken for unknown
    scorer:
      _target_: torchfeat.EigenspaceScorer
      reject: 0.01  # the share of faces that may be taken for something else

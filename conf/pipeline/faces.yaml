# @package _global_
# The subspace pipeline, which may also answer "not a face" and "unknown person".
defaults:
  - subspace
  - _self_

classifier:
  measure: cosine

pipeline:
  reduce: null
  classifier:
    _target_: torchfeat.classifiers.FaceRecognizer
    project: ${reduce}
    nearest: ${classifier}
    reject: 0.05  # the share of known people's images that may be taken for unknown
    face:
      _target_: torchfeat.EigenspaceScorer
      reject: 0.01  # the share of faces that may be taken for something else

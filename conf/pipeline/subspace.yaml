# @package _global_
# Images as vectors, projected into a subspace. That is eigenfaces with reduce=pca, and Fisherfaces with reduce=lda.
defaults:
  - /normalize: none
  - /reduce: lda
  - /classifier: nearest
  - _self_

size: [56, 46]
pca_components: 0.95  # with reduce=pca

pipeline:
  _target_: torchfeat.Pipeline
  resize:
    _target_: torchfeat.Resize
    size: ${size}
  flatten:
    _target_: torchfeat.Flatten
  normalize: ${normalize}
  reduce: ${reduce}
  classifier: ${classifier}

# @package _global_
# The pyramid of oriented gradients for digits (Maji and Malik 2009): half-overlapping cells of three sizes.
defaults:
  - /classifier: intersection_svm
  - _self_

size: 28

cells:
  bins: 12
  blur: 1.0

pipeline:
  _target_: torchfeat.Pipeline
  resize:
    _target_: torchfeat.Resize
    size: ${size}
  levels:
    _target_: torchfeat.Concat
    coarse: &level
      _target_: torchfeat.Pipeline
      cells: &cells
        _target_: torchfeat.HOGCells
        cell_size: 14
        step: 7
        bins: ${cells.bins}
        signed: true
        interpolate_space: false
        blur: ${cells.blur}
      flatten:
        _target_: torchfeat.Flatten
      normalize:
        _target_: torchfeat.Normalize
        method: l1
    middle:
      <<: *level
      cells: {<<: *cells, cell_size: 7, step: 3}
    fine:
      <<: *level
      cells: {<<: *cells, cell_size: 4, step: 2}
  classifier: ${classifier}

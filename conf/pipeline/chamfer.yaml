# @package _global_
# Where the shape in apply.template lies, by chamfer matching (Barrow et al. 1977).
task: apply

apply:
  samples: [motorcycle_right.png]
  max_detections: 10

edges:
  _target_: torchfeat.EdgeMap
  sigma: 2.0
  low: 0.1
  high: 0.2

matches:
  _target_: torchfeat.ChamferMatcher
  template:
    _target_: torchfeat.experiments.apply_inputs.template
    path: ${apply.template}
    root: ${data.root}
    edges: ${edges}
  scales: [0.8, 0.9, 1.0, 1.12, 1.25]
  angles: [-15, -7.5, 0, 7.5, 15]
  truncate: 10.0
  orientation_weight: 4.0
  threshold: 3.0  # the mean distance, in pixels, below which a place is a match
  min_distance: null

pipeline:
  _target_: torchfeat.Pipeline
  edges: ${edges}
  matches: ${matches}

# @package _global_
# Circles, by the Hough transform.
task: apply

apply:
  samples: [coins.png]
  max_detections: null

min_radius: 15
max_radius: 60

edges:
  _target_: torchfeat.EdgeMap
  sigma: 3.0
  low: 0.1
  high: 0.2

circles:
  _target_: torchfeat.HoughCircles
  radii:
    _target_: torchfeat.experiments.apply_inputs.radii
    min_radius: ${min_radius}
    max_radius: ${max_radius}
  threshold: 0.35  # the share of a circle that must lie on edges
  min_distance: null

pipeline:
  _target_: torchfeat.Pipeline
  edges: ${edges}
  circles: ${circles}

# @package _global_
# Straight lines, by the Hough transform.
task: apply

apply:
  samples: [brick.png, camera.png]
  max_detections: 30

edges:
  _target_: torchfeat.EdgeMap
  sigma: 2.0
  low: 0.1
  high: 0.2

lines:
  _target_: torchfeat.HoughLines
  bins: 360
  threshold: null  # in pixels on the line; null is half of what the best line has
  min_distance: 9
  min_angle: 10.0

pipeline:
  _target_: torchfeat.Pipeline
  edges: ${edges}
  lines: ${lines}

# @package _global_
# Canny's edges, and each pixel's distance to the nearest one.
task: apply

apply:
  samples: [camera.png, astronaut.png]

edges:
  _target_: torchfeat.EdgeMap
  sigma: 2.0
  low: 0.1
  high: 0.2
  soft: false

pipeline:
  _target_: torchfeat.Pipeline
  edges: ${edges}
  distances:
    _target_: torchfeat.DistanceTransform

# @package _global_
# Segments of pixels that are alike in intensity, colour, texture and position.
task: apply

data:
  color: rgb

apply:
  samples: [coffee.png, astronaut.png]
  then: ${segments}

cues:
  _target_: torchfeat.PixelFeatures
  intensity: 1.0
  color: 1.5
  texture: 0.5
  position: 0.3
  sigma: 8.0

segments:
  _target_: torchfeat.applications.segment_kmeans
  n_clusters: 5
  seed: ${seed}

pipeline:
  _target_: torchfeat.Pipeline
  cues: ${cues}

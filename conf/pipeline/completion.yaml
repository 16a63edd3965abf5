# @package _global_
# Fill the hole in apply.mask from the scenes in apply.collection (Hays and Efros 2007).
task: apply

data:
  color: rgb

apply:
  samples: [motorcycle_left.png]
  then: ${completions}

completions:
  _target_: torchfeat.applications.complete_scene
  count: 3
  candidates: 40
  margin: 0.08

pipeline:
  _target_: torchfeat.Pipeline

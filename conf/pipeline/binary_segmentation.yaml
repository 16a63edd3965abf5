# @package _global_
# Objects on a plain background, by Otsu's threshold, with the moments of each.
task: apply

apply:
  samples: [coins.png, horse.png]
  then: ${regions}

blur:
  _target_: torchfeat.GaussianDerivatives
  features: smoothed
  sigma: 1.0

regions:
  _target_: torchfeat.applications.segment_binary
  objects: auto  # or bright, or dark
  flatten: true  # even out the light
  min_area: 20

pipeline:
  _target_: torchfeat.Pipeline
  blur: ${blur}

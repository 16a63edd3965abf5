_target_: torchfeat.Pipeline
weights:
  _target_: torchfeat.TfIdf
  smooth: true
length:
  _target_: torchfeat.Normalize
  method: l2

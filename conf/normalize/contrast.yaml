_target_: torchfeat.Normalize
method: contrast

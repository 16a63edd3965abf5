_target_: torchfeat.Normalize
method: standardize

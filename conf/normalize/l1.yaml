_target_: torchfeat.Normalize
method: l1

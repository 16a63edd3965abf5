_target_: torchfeat.Normalize
method: power
power: 0.5

_target_: torchfeat.Patches
size: 8
step: 2

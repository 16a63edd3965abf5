_target_: torchfeat.Patches
size: 1
step: 1

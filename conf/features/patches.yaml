_target_: torchfeat.Patches
size: 8
step: 4
normalize: true
damping: 0.1

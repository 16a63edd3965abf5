_target_: torchfeat.KernelMap
kernel: additive_chi2
order: 1

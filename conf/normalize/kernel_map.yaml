_target_: torchfeat.KernelMap
kernel: chi2
order: 1

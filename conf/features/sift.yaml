_target_: torchfeat.DenseSIFT
bin_size: 4
step: 8
root: false
damping: 0.03

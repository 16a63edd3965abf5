_target_: torchfeat.FilterBank
kernels: mr8  # lm, schmid, rfs, mr8 or gabor
standardize: true
contrast: 0.03
step: 2

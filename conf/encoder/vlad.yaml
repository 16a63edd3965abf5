_target_: torchfeat.VLAD
codebook: ${codebook}
soft: false
sharpness: null

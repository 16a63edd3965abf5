_target_: torchfeat.SoftAssignment
codebook: ${codebook}
neighbors: 5
sharpness: null

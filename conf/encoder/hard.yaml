_target_: torchfeat.HardAssignment
codebook: ${codebook}

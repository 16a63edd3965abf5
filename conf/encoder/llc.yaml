_target_: torchfeat.LLC
codebook: ${codebook}
neighbors: 5
regularization: 1e-4

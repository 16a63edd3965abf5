_target_: torchfeat.FisherVector
codebook: ${codebook}

_target_: torchfeat.NMF
n_components: 32
seed: ${seed}

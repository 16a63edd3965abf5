_target_: torchfeat.ICA
n_components: 32
seed: ${seed}

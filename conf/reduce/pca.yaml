_target_: torchfeat.PCA
n_components: 64
whiten: false

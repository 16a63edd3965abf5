_target_: torchfeat.PCA
n_components: 64  # or below 1 a share of the variance
whiten: false
drop: 0

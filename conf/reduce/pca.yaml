_target_: torchfeat.PCA
n_components: ${oc.select:pca_components,64}  # a count, or below 1 a share of the variance
whiten: false
drop: 0

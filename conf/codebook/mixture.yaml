_target_: torchfeat.GaussianMixture
n_clusters: 64
regularization: 1e-3
max_iter: 100
max_samples: null
seed: ${seed}

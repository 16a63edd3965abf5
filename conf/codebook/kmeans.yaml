_target_: torchfeat.KMeans
n_clusters: 200
algorithm: minibatch
init: k-means++
measure: euclidean
max_iter: null
max_samples: null
seed: ${seed}

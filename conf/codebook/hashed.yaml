_target_: torchfeat.HashedCodebook
codebook:
  _target_: torchfeat.KMeans
  n_clusters: 4096
  seed: ${seed}
tables: 8
bucket_size: 32
bits: null
seed: ${seed}

_target_: torchfeat.NearestNeighbors
neighbors: 1
measure: euclidean

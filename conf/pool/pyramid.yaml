_target_: torchfeat.SpatialPyramid
levels: [1, 2, 4]
reduce: sum
weights: lazebnik

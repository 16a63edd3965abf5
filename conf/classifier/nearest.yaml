_target_: torchfeat.NearestNeighbors
neighbors: 1
measure: euclidean
ground: null        # the ground distance of emd
max_distance: null  # an image further than this from all training images is unknown
reject: null        # or the share of known objects' images that may be taken for unknown

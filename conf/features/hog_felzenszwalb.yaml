_target_: torchfeat.HOG.preset
name: felzenszwalb
cell_size: 8

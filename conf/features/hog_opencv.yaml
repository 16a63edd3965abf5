_target_: torchfeat.HOG.preset
name: opencv
cell_size: 8

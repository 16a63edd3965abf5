_target_: torchfeat.HOG.preset
name: maskfeat
cell_size: 8

_target_: torchfeat.HOG.preset
name: skimage
cell_size: 8

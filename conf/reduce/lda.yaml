_target_: torchfeat.LDA
n_components: null  # one fewer than the classes
shrinkage: null

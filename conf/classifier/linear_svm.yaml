_target_: torchfeat.SVM
kernel: linear
C: null
class_weight: null

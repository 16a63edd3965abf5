_target_: torchfeat.SVM
kernel: intersection
C: null
class_weight: null
pairs: true

_target_: torchfeat.SVM
kernel: rbf
C: null
gamma: null
class_weight: null
pairs: true

_target_: torchfeat.SVM
kernel: chi2
C: null
gamma: null
class_weight: null
pairs: true

# The joint histogram of red, green and blue.
_target_: torchfeat.Histogram
bins: 16
range: [0, 1]
kernel: linear
group: null
grid: 1

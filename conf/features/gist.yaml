_target_: torchfeat.GIST
size: 256
scales: 4
orientations: 8
grid: 4
color: gray

_target_: torchfeat.KeypointSIFT
max_keypoints: 500
detector: blobs  # or corners
upright: false
root: true
threshold: 1e-3

_target_: torchfeat.KeypointPatches
max_keypoints: 500
detector: corners  # or blobs
size: 11
upright: true
threshold: 1e-3

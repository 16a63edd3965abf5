# @package _global_
# Fisherfaces under changing light (Belhumeur, Hespanha and Kriegman 1997). It trains on lights within 25 degrees of
# the camera, and tests on those from 25 to 50 and from 50 to 77. reduce=pca gives eigenfaces.
defaults:
  - override /pipeline: subspace
  - override /normalize: contrast

size: [48, 42]

classifier:
  measure: cosine

split:
  pose_bands: [25, 50, 77]

data:
  pattern: (?P<label>yaleB\d+)_P00A(?P<pose_azimuth>[+-]\d+)E(?P<pose_elevation>[+-]\d+)
  exclude: Ambient
  source: >-
    It uses the cropped images of Yale Face Database B (Georghiades, Belhumeur and Kriegman 2001; Lee, Ho and Kriegman
    2005), with names such as yaleB01/yaleB01_P00A+010E-20.pgm, which give the light's azimuth and elevation.

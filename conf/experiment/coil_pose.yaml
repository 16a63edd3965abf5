# @package _global_
# Objects and their poses in a parametric eigenspace (Murase and Nayar 1995). It trains on a view every 10 degrees, and
# tests on those halfway between.
defaults:
  - override /pipeline: parametric_eigenspace

split:
  pose_step: 10

data:
  pattern: (?P<label>obj\d+)__(?P<pose>\d+)
  pose_scale: 5
  source: >-
    It uses the processed images of COIL-20 (Nene, Nayar and Murase 1996), in one folder: obj7__12.png is object 7,
    turned by 12 x 5 degrees.

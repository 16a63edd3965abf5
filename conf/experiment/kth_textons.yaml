# @package _global_
# Materials by MR8 textons and the chi-square kernel (Hayman, Caputo, Fritz and Eklundh 2004).
defaults:
  - override /pipeline: textons

split:
  train: 40
  repeats: 3

data:
  source: It uses the grey images of KTH-TIPS (Hayman, Caputo, Fritz and Eklundh 2004), with a folder for each material.

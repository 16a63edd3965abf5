# @package _global_
# Objects of 101 kinds (Fei-Fei, Fergus and Perona 2004), with 30 images of each to train on.
data:
  name: caltech101

split:
  train: 30

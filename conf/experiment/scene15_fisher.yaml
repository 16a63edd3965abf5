# @package _global_
# Improved Fisher vectors (Perronnin, Sanchez and Mensink 2010) of RootSIFT at four scales, with a linear SVM.
# The settings were chosen by leave-one-out accuracy on the training folder.
defaults:
  - override /pipeline: fisher

features:
  bin_size: [2, 4, 6, 8]
  step: 4
  root: true

reduce:
  n_components: 80

codebook:
  n_clusters: 128

pool:
  levels: [1, 2, [3, 1]]

pipeline:
  words:
    normalize: cells

data:
  source: >-
    It uses the 15 scene categories of Lazebnik, Schmid and Ponce (2006), laid out as train/<class>/*.jpg with 100
    images a class, and test/<class>/*.jpg with the rest.

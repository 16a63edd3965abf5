# @package _global_
# Improved Fisher vectors (Perronnin, Sanchez and Mensink 2010) of RootSIFT, with a linear SVM.
defaults:
  - override /pipeline: fisher

features:
  root: true

data:
  source: >-
    It uses the 15 scene categories of Lazebnik, Schmid and Ponce (2006), laid out as train/<class>/*.jpg with 100
    images a class, and test/<class>/*.jpg with the rest.

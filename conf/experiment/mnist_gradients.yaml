# @package _global_
# Digits by the pyramid of oriented gradients and the intersection kernel (Maji and Malik 2009).
defaults:
  - override /pipeline: gradient_pyramid

data:
  format: mnist
  source: >-
    It uses MNIST (LeCun, Cortes and Burges): t10k-images-idx3-ubyte.gz, t10k-labels-idx1-ubyte.gz, and either the two
    train-* files, whose first 5,000 digits are used, or one .csv.gz of training digits, each a
    row of 784 pixels and then the label.

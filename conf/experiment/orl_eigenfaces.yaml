# @package _global_
# Eigenfaces (Turk and Pentland 1991), on ten random splits of each person's images into halves.
defaults:
  - override /pipeline: subspace
  - override /reduce: pca

reduce:
  n_components: 50

classifier:
  measure: cosine

split:
  train: 5
  repeats: 10

data:
  source: >-
    It uses the ORL database of faces (Olivetti Research Laboratory; Samaria and Harter 1994): a folder for each of 40
    people, s1 to s40, with ten images in each.

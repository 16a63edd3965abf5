# @package _global_
# Person or not, by HOG and a linear SVM (Dalal and Triggs 2005).
defaults:
  - override /pipeline: hog

size: [128, 64]

data:
  color: gray
  pattern: (?P<label>pos|neg)_(?P<part>train|test)/
  source: >-
    It uses windows of 64 x 128 pixels with and without a person, such as those of the INRIA person set, in the folders
    pos_train, neg_train, pos_test and neg_test.

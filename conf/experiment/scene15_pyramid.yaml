# @package _global_
# Spatial pyramid matching (Lazebnik, Schmid and Ponce 2006): 200 hard words, three levels, the intersection kernel.
defaults:
  - override /reduce: none
  - override /encoder: hard

classifier:
  pairs: false  # The paper trains each class against the rest.

data:
  source: >-
    It uses the 15 scene categories of Lazebnik, Schmid and Ponce (2006), laid out as train/<class>/*.jpg with 100
    images a class, and test/<class>/*.jpg with the rest.

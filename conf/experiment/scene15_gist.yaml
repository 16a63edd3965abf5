# @package _global_
# Scene categories by GIST and the RBF kernel (Oliva and Torralba 2001).
defaults:
  - override /pipeline: gist

data:
  source: >-
    It uses the 15 scene categories of Lazebnik, Schmid and Ponce (2006), laid out as train/<class>/*.jpg with 100
    images a class, and test/<class>/*.jpg with the rest.

# @package _global_
# Soft assignment to the nearest of 1,024 words (Liu, Wang and Liu 2011), in a pyramid of three levels.
features:
  root: true

codebook:
  n_clusters: 1024

data:
  source: >-
    It uses the 15 scene categories of Lazebnik, Schmid and Ponce (2006), laid out as train/<class>/*.jpg with 100
    images a class, and test/<class>/*.jpg with the rest.

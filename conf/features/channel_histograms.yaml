# A histogram for each of red, green and blue. Its bins lie on a line, as classifier.measure=emd needs.
defaults:
  - color_histogram
  - _self_

bins: 64
group: 1

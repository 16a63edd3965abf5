# @package _global_
# Side views of cars, scored by the set's own rule at one scale and at many (Agarwal, Awan and Roth 2004).
defaults:
  - override /pipeline: detector

features:
  step: 4

classifier:
  C: 0.01

pipeline:
  window: [40, 100]
  min_scale: 0.85  # The set's cars are 0.85 to 2.2 windows wide.
  max_scale: 2.3
  clip: false      # Its true boxes cross the border.

data:
  color: gray
  format: uiuc
  source: >-
    It uses the UIUC image database for car detection (Agarwal, Awan and Roth 2004): the folders TrainImages,
    TestImages and TestImages_Scale, beside trueLocations.txt and trueLocations_Scale.txt.

# Gradient magnitude against direction, whose bins go round a circle.
defaults:
  - mag_lap
  - _self_

derivatives:
  features: [magnitude, direction]
histogram:
  range: [null, [-3.14159265, 3.14159265]]
  circular: [false, true]

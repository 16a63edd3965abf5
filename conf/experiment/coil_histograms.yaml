# @package _global_
# Objects from one view each, by histograms of colour and texture. The test views are turned by 40 degrees.
defaults:
  - override /pipeline: histograms
  - override /features: color_and_texture

data:
  pattern: (?P<part>model|query)/(?P<label>obj\d+)__
  source: >-
    It uses objects of COIL-100 (Nene, Nayar and Murase 1996), laid out as model/obj<number>__0.png and
    query/obj<number>__40.png.

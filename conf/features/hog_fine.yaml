defaults:
  - hog

cell_size: 4

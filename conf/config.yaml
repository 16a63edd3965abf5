defaults:
  - _self_
  - pipeline: bag_of_words
  - experiment: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

task: train    # train, predict, train_detector or detect
model: null    # the saved model that task=predict and task=detect use
output: null   # a new folder under runs/
device: auto   # auto, cpu, cuda or cuda:N
seed: 0

data:
  root: null   # crops of sample photographs
  color: gray  # gray or rgb
  format: folders   # folders, mnist or uiuc
  pattern: null     # a regular expression with a group named label, in place of class folders
  boxes: null       # a COCO file
  test_boxes: null  # another, to test on
  test_root: null   # the folder of its images, if that is not root
  category: null    # what a detector is to find, if the data has several
  batch_size: 256
  skip_unreadable: false
  source: null # where an experiment's data comes from, which is shown if it is missing

split:
  train: null       # a fraction, or images a class; null takes the given folders, or else 0.8
  folds: null       # cross-validate instead
  repeats: 1
  groups: null      # a regular expression; files with the same match stay on one side
  validation: null  # the share of training images to validate on; null is none, but 0.2 in a sweep

detection:
  threshold: null  # replaces a saved detector's own
  iou: 0.5         # from which a detection counts as a hit
  pictures: 20     # how many images to draw

hydra:
  output_subdir: null

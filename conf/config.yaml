defaults:
  - _self_
  - pipeline: bag_of_words
  - experiment: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

task: train    # train or predict
model: null    # the saved model that task=predict uses
output: null   # a new folder under runs/
device: auto   # auto, cpu, cuda or cuda:N
seed: 0

data:
  root: null   # crops of sample photographs
  color: gray  # gray or rgb
  batch_size: 256
  skip_unreadable: false
  source: null # where an experiment's data comes from, which is shown if it is missing

split:
  train: null       # a fraction, or images a class; null takes the given folders, or else 0.8
  folds: null       # cross-validate instead
  repeats: 1
  groups: null      # a regular expression; files with the same match stay on one side
  validation: null  # the share of training images to validate on; null is none, but 0.2 in a sweep

hydra:
  output_subdir: null

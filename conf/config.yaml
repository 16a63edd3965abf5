defaults:
  - _self_
  - pipeline: bag_of_words
  - data: null
  - experiment: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

task: train    # --help lists the others
model: null    # a saved model, for every task that does not train
imports: null  # the module, or a list of them, with your own stages in that model
query: null    # the image, or a folder of them, that task=search looks for
output: null   # a new folder under runs/
device: auto   # auto, cpu, cuda or cuda:N
seed: 0

data:
  root: null   # crops of sample photographs
  color: gray  # gray or rgb
  max_side: null    # shrink larger images to this many pixels along their longer side, as they are read
  name: null        # of one of torchvision's data sets, which data= chooses
  download: false   # lets torchvision fetch it into root
  partition: 1      # of DTD's ten
  format: folders   # folders, mnist or uiuc
  pattern: null     # a regular expression with a group named label, in place of class folders; it may find a pose
  labels: null      # or a CSV file with the columns path and label, and optionally part and pose
  exclude: null     # a regular expression for files to leave out
  pose_scale: 1     # multiplies the poses, such as to turn the number of a view into degrees
  boxes: null       # a COCO file, or a CSV file with the columns path, x1, y1, x2 and y2
  test_boxes: null  # another, to test on
  test_root: null   # the folder of its images, if that is not root
  category: null    # what a detector is to find, or what is inspected, if the data has several
  batch_size: 256
  skip_unreadable: false
  source: null # where an experiment's data comes from, which is shown if it is missing

split:
  train: null       # a fraction, or images a class; null takes the given folders, or else 0.8
  folds: null       # cross-validate instead
  pose_step: null   # or train on the poses that are multiples of this
  pose_bands: null  # or on those up to the first of these angles, and test on each band after it
  repeats: 1
  groups: null      # a regular expression; files with the same match stay on one side
  validation: null  # the share of training images to validate on; null is none, but 0.2 in a sweep

finetune:
  epochs: 0       # of gradient descent on the stages that have trainable=true, after the fit
  rate: 0.01      # Adam's first step, as a share of each tensor's size
  batch_size: 64

detection:
  threshold: null  # replaces a saved detector's own
  iou: 0.5         # from which a detection counts as a hit
  pictures: 20     # how many images to draw
  window_pixels: null  # the largest area of a window that follows the training data

inspection:
  pictures: 20

extraction:
  fit_images: 2000  # without model=, the pipeline is fitted on at most this many of the images

search:
  top: 100       # how many images to list for each query
  measure: null  # such as cosine or chi2; null follows the pipeline's classifier
  pictures: 20   # for how many queries to draw the results

apply:
  pictures: 20      # how many images to draw
  template: null    # an image of the shape that pipeline=chamfer looks for
  mask: null        # white on black, or a folder of masks named like the images: a hole to fill, or the examples' object
  collection: null  # the folder of scenes from which pipeline=completion fills a hole
  examples: null    # the images to fit on, such as patches of skin; null takes the images themselves
  then: null        # a function of the last stage's output, such as a segmentation
  samples: [astronaut.png, camera.png, chelsea.png, coffee.png]  # of scikit-image, used without data.root

hydra:
  output_subdir: null

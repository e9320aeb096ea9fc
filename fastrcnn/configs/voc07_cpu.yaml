# VOC 2007 on a CPU in well under an hour, on frozen DINOv2 features. It wants 12 GB of free memory.
#   fastrcnn train voc07_cpu data.train=VOC2007/ImageSets/Main/trainval.txt data.val=VOC2007/ImageSets/Main/test.txt
extends: best
images:
  short_sides: 294
  long_side_limit: 504
  flip: false
proposals:
  method: selective_search
  working_side: 400
  min_side: 8
model:
  backbone: vit_base_patch14_dinov2.lvd142m
  joined_depths: 1
  neck_width: 128
sampling:
  rois_per_image: 512
  foreground_fraction: 0.15
  hard_examples: 128
train:
  auto_epochs: 2.6
  lr: 0.0004
  validations: 1

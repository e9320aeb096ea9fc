# VOC 2007 on a CPU in well under an hour: `best` on the larger DINOv2, at a smaller size. It wants 10 GB of free disk.
#   fastrcnn train voc07_cpu data.train=VOC2007/ImageSets/Main/trainval.txt data.val=VOC2007/ImageSets/Main/test.txt
extends: best
images:
  short_sides: 320
  long_side_limit: 512
  reference_side: null
  crop: 320
  scale_jitter: 0.25
  flip: true
model:
  backbone: vit_base_patch14_dinov2.lvd142m
  detail_backbone: resnet18.tv_in1k
  detail_frozen_stages: all  # so that the steps are quick enough for 5,000 photos
  stride: 16
  joined_depths: 2
  neck_width: 192
  head_width: 256
train:
  auto_epochs: 3.5
  validations: 1

# VOC 2007 on a CPU in well under an hour, on frozen DINOv2 features. It needs about 10 GB of memory.
#   fastrcnn train voc07_cpu data.train=VOC2007/ImageSets/Main/trainval.txt data.val=VOC2007/ImageSets/Main/test.txt
extends: best
images:
  short_sides: 364
  long_side_limit: 560
  flip: false
proposals:
  method: selective_search
  working_side: 400
  min_side: 8
  dense_shapes: null
model:
  backbone: vit_base_patch14_dinov2.lvd142m
  neck_width: 128
train:
  feature_cache_gb: 9
test:
  nms_iou: 0.4

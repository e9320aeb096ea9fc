# ResNet-50 with a feature pyramid, in the shape of Detectron2's Fast R-CNN. Meant for several GPUs.
#   torchrun --nproc-per-node 8 -m fastrcnn train coco_resnet50_fpn data.train=PATH data.val=PATH
images:
  short_sides: [640, 672, 704, 736, 768, 800]
  test_short_sides: 800
  long_side_limit: 1333
  flip: true
model:
  backbone: resnet50.tv_in1k
  stride: 32
  neck: fpn
  pooler:
    kind: align
  dropout: 0
sampling:
  rois_per_image: 512
  background_iou: 0
train:
  steps: 90000
  images_per_step: 16
  lr: 0.02
  bias_lr_scale: 1
  weight_decay: 0.0001
  clip_norm: 35
  warmup: 0.011
  lr_drops: [0.666667, 0.888889]
  checkpoint_every: 5000
test:
  nms_iou: 0.5

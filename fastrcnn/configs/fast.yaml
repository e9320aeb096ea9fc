# The quickest detector to run, for small computers and video: `best` without its transformer, and with one stage.
#   fastrcnn train fast data.train=PATH [data.val=PATH]
extends: best
model:
  backbone: mobilenetv3_large_100.ra_in1k
  detail_backbone: null
  frozen_stages: 2
  stride: 16
  joined_depths: 1
  neck_width: 96
  pooler:
    size: 7
    coarse_size: 1
  head_width: 192
  stages: [{iou: 0.5}]
train:
  auto_epochs: 30
  auto_steps_range: [1800, 80000]
  backbone_lr_scale: 0.3

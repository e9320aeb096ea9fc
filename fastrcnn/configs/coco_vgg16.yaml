# The paper's recipe at COCO's length.
#   fastrcnn train coco_vgg16 data.train=annotations/instances_train2017.json data.val=annotations/instances_val2017.json
extends: voc07_vgg16
train:
  steps: 240000
  checkpoint_every: 5000

# The paper's recipe for VOC 2007 and 2012 together.
#   fastrcnn train voc0712_vgg16 "data.train=[VOC2007/ImageSets/Main/trainval.txt, VOC2012/ImageSets/Main/trainval.txt]" \
#     data.val=VOC2007/ImageSets/Main/test.txt
extends: voc07_vgg16
train:
  steps: 60000
  lr_drops: 0.666667

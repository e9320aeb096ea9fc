# The Fast R-CNN paper's recipe, which the schema's defaults follow.
#   fastrcnn train voc07_vgg16 data.train=VOC2007/ImageSets/Main/trainval.txt data.val=VOC2007/ImageSets/Main/test.txt
images:
  flip: true
data:
  train_on_difficult: true
model:
  backbone: vgg16
  box:
    standardise: measured
train:
  steps: 40000

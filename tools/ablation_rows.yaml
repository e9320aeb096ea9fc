# The rows of tools/ablate.py, most important first. A row either trains `config` with the settings `train`, or starts
# from the checkpoint of the row `base`, changes it by `steps` (refits and `compress`), and evaluates it with `test`.
# `paper` is the papers' own figure: VOC07 mAP with VGG16 unless it says otherwise.
custom: {title: Fast R-CNN, config: custom, seeds: 3, paper: "66.9 mAP; 34.9 COCO AP"}
cascade: {title: Cascade R-CNN, config: cascade, seeds: 3, paper: "up: 34.9 → 38.9 COCO AP, 7.1 → 15.8 AP90"}

no_regression: {title: No regression at test, base: custom, test: {test.regress: false}, paper: "down: 66.9 → 63.4"}
iterative: {title: Iterative regression, base: custom, test: {test.iterations: 3}, paper: "up a little: 34.9 → 35.4 COCO AP"}
voting: {title: Box voting, base: custom, test: {test.voting_iou: 0.6}, paper: no figure}
ridge: {title: Ridge regressors, base: custom, steps: [ridge], paper: "above no regression: 54.2 → 58.5 for R-CNN"}
svm: {title: SVMs in place of softmax, base: custom, steps: [svm], paper: "level: 66.9 → 66.8"}
svd: {title: Truncated SVD, base: custom, steps: [compress], paper: "level, and faster: 66.9 → 66.6, 0.32 → 0.22 s"}
stage1: {title: Cascade tested at stage 1, base: cascade, test: {test.stages: 1}, paper: "35.5 COCO AP, against 38.9"}
stage2: {title: Cascade tested at stage 2, base: cascade, test: {test.stages: 2}, paper: "38.3 COCO AP, against 38.9"}
stage3: {title: Cascade tested at stage 3, base: cascade, test: {test.stages: 3}, paper: "38.3 COCO AP, against 38.9"}
stages12: {title: Cascade tested at stages 1–2, base: cascade, test: {test.stages: [1, 2]}, paper: "38.5 COCO AP, against 38.9"}
multi_scale_test:
  title: Five scales at test
  base: custom
  test: {images.test_short_sides: [384, 461, 550, 691, 960], images.long_side_limit: 1600}
  paper: "up a little, when trained so too: 57.1 → 58.4 with CaffeNet"

roi_origin: {title: Boxes regressed from the RoI, config: custom, train: {model.box.origin: roi}, paper: "the paper's choice"}
dense: {title: Dense boxes, config: ablations/dense, paper: "down: 59.2 → 52.9 with the medium network"}
dense_cascade: {title: Dense boxes with the cascade, config: ablations/dense_cascade, paper: left open}
dense_fitted: {title: Dense boxes of fitted shapes, config: ablations/dense_fitted, paper: no figure}
dense_fitted_cascade: {title: Dense boxes of fitted shapes with the cascade, config: ablations/dense_fitted_cascade, paper: left open}
sppnet: {title: SPPnet, config: sppnet, paper: "down: 66.9 → 63.1, with SVMs and ridge"}
sppnet_refit: {title: SPPnet with SVMs and ridge, base: sppnet, steps: [svm, ridge], paper: "down: 66.9 → 63.1"}
rcnn: {title: R-CNN, config: rcnn, paper: "down a little, and far slower: 66.9 → 66.0, with SVMs and ridge"}
integral: {title: Integral loss, config: integral, paper: "up a little: 34.9 → 35.4 COCO AP"}
iou60: {title: One head at IoU 0.6, config: ablations/iou60, paper: "up a little: 34.9 → 35.4 COCO AP"}
iou70: {title: One head at IoU 0.7, config: ablations/iou70, paper: "down: 34.9 → 31.9 COCO AP"}
class_only: {title: Class loss only, config: ablations/class_only, paper: "down: 66.9 → 62.6"}
stage_wise: {title: Stage-wise box layer, base: class_only, steps: [box], paper: "between the two: 64.0"}
fc_only: {title: Only fc layers trained, config: ablations/fc_only, paper: "down: 66.9 → 61.4"}
l2: {title: L2 box loss, config: ablations/l2, paper: "no figure; its gradient is unbounded"}
iou_loss: {title: IoU box loss, config: ablations/iou_loss, paper: no figure}
giou_loss: {title: GIoU box loss, config: ablations/giou_loss, paper: no figure}
absolute: {title: "Absolute targets, L2", config: ablations/absolute, paper: "no figure; the loss grows with the image"}
normalised: {title: "Image-normalised targets, L2", config: ablations/normalised, paper: "no figure; never adopted"}
unstandardised: {title: Targets not standardised, config: ablations/unstandardised, paper: "no figure; the class loss dwarfs the box loss"}
measured: {title: Measured standardisation, config: ablations/measured, paper: "no figure; the original's choice"}
multi_scale: {title: Five scales in training, config: ablations/multi_scale, paper: "up a little, when tested so too: 57.1 → 58.4 with CaffeNet"}
multi_scale_both:
  title: Five scales in training and at test
  base: multi_scale
  test: {images.test_short_sides: [384, 461, 550, 691, 960]}
  paper: "up a little: 57.1 → 58.4 with CaffeNet"
# Last, because each refit runs the backbone on every proposal of every training image.
rcnn_refit: {title: R-CNN with SVMs and ridge, base: rcnn, steps: [svm, ridge], paper: "down a little: 66.9 → 66.0"}

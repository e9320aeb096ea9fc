# R-CNN: the backbone runs on a warped crop of every proposal. `fastrcnn refit` adds the paper's SVMs and ridge regressors.
# To suit a CPU, crops are 64 px (the paper's are 224 or 227) and there are 500 proposals (2,000).
extends: custom
proposals:
  limit: 500
model:
  pooler:
    kind: warp
    warp_side: 64
    size: 4
    context: 0.1667  # the paper's 16 px around a 192 px box
train:
  feature_cache_gb: 0

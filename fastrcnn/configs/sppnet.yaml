# SPPnet: pyramid pooling over frozen convolutions. `fastrcnn refit` adds the paper's SVMs and ridge regressors.
extends: custom
model:
  frozen_stages: all
  pooler:
    kind: pyramid

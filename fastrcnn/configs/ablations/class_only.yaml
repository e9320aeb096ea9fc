# The class loss alone. `fastrcnn refit box` then adds the stage-wise box layer.
extends: custom
model:
  box:
    weight: 0

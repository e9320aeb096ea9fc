# Dense boxes fitted to the labels, refined by the cascade.
extends: ablations/dense_cascade
proposals:
  dense_count: auto
  dense_shapes: auto

# Dense boxes whose shapes and number are fitted to the labels.
extends: ablations/dense
proposals:
  dense_count: auto
  dense_shapes: auto

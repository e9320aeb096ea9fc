# Dense sliding-window boxes in place of selective search.
extends: custom
proposals:
  method: dense

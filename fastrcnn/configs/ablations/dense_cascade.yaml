# Dense sliding-window boxes, refined by the cascade.
extends: cascade
proposals:
  method: dense

# Box targets standardised by each class's measured mean and std.
extends: custom
model:
  box:
    standardise: measured

# Box targets that are not standardised.
extends: custom
model:
  box:
    standardise: "off"

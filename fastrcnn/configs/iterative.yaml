# Iterative regression: `custom`, with its one head applied three times at test.
extends: custom
test:
  iterations: 3

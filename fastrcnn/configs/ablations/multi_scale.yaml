# Training at the paper's five scales, shrunk from a short side of 600 to one of 480; testing at one.
extends: custom
images:
  short_sides: [384, 461, 550, 691, 960]
  test_short_sides: 480
  long_side_limit: 1600

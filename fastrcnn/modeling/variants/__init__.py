"""What the R-CNN family does otherwise than Fast R-CNN. Each variant swaps one part of the network."""

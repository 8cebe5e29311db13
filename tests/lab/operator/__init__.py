"""A stand-in for the GPU Operator's controller."""

"""gfxpack: an ahead-of-time compiler for neural networks on AMD GPUs."""

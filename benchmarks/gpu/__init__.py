"""The parts of `benchmarks.beside_pytorch`. Those that import PyTorch run in processes apart."""

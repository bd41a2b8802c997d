"""The typed IR in which kernels are built, and its printer."""

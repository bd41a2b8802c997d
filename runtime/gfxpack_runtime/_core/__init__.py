"""The thin layer over the C core: loading a bundle, and running it on arrays."""

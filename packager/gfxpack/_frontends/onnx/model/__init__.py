"""A model as its file has it: the nodes, functions and stored tensors, before any is imported."""

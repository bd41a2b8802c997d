"""Front ends: each turns the models of one format into graphs of primitives."""

"""Skinny products, which stream their weights past a few rows on the matrix cores."""

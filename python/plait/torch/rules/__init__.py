"""The table from ATen's ops to Plait's. Importing a module registers its rules."""

from . import elementwise, indexing, layers, reductions, shapes

__all__ = ["elementwise", "indexing", "layers", "reductions", "shapes"]

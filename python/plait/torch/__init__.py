"""Plait in PyTorch: the torch.compile back end, export, and eager drop-ins."""

from ._attention import scaled_dot_product_attention
from ._backend import backend
from ._export import export
from ._interpolate import interpolate
from ._report import Report, report

__all__ = ["Report", "backend", "export", "interpolate", "report", "scaled_dot_product_attention"]

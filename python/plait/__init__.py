"""Plait, a graph compiler back end. `plait.torch` holds the parts that need PyTorch."""

import importlib
from types import ModuleType

from . import _native
from ._caches import CacheStats, cache_stats, clear_cache, set_cache_capacity
from ._graph import Formula, Graph, Partition, Value
from ._native import Runtime, Unsupported, devices, query_device
from ._plan import Plan, Port, load

__all__ = [
    "CacheStats",
    "Formula",
    "Graph",
    "Partition",
    "Plan",
    "Port",
    "Runtime",
    "Unsupported",
    "Value",
    "cache_stats",
    "clear_cache",
    "devices",
    "load",
    "query_device",
    "set_cache_capacity",
]
__version__ = _native.version()


def __getattr__(name: str) -> ModuleType:
    if name == "torch":
        return importlib.import_module("plait.torch")
    raise AttributeError(f"module 'plait' has no attribute {name!r}")

"""The process-wide caches of compiled programs and of kernels."""

from typing import Literal, NamedTuple

from . import _native

type Cache = Literal["programs", "kernels"]


class CacheStats(NamedTuple):
    hits: int
    misses: int
    evictions: int
    entries: int
    bytes: int
    capacity_bytes: int


def cache_stats(cache: Cache = "programs") -> CacheStats:
    return CacheStats(*_native.cache_stats(cache))


def set_cache_capacity(capacity_bytes: int, cache: Cache = "programs") -> None:
    _native.set_cache_capacity(cache, capacity_bytes)


def clear_cache(cache: Cache = "programs") -> None:
    """Drops the entries and zeroes the counts. Plans that are in use stay valid."""
    _native.clear_cache(cache)

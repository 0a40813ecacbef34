"""One rank's totals so far."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Stats:
    updates: int
    ids: int
    """In its own batches."""
    bad_ids: int
    """Of those, the ones skipped or read as row 0."""
    id_bytes_sent: int
    vector_bytes_sent: int
    buffer_growths: int


@dataclass(frozen=True)
class CacheStats:
    """For one table. A batch counts each distinct row once."""

    hits: int
    misses: int
    evictions: int
    bytes_read: int
    bytes_written: int


@dataclass(frozen=True)
class StageTime:
    calls: int
    seconds: float

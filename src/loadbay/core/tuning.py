"""Internal limits that are no settings. Tests and benchmarks override them, to reach large cases with small inputs."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass


@dataclass(slots=True)
class Tuning:
    """The limits of this process. Read one where it is used, and never at import time, so that an override applies."""

    max_rows_per_batch: int = 150_000
    max_lines_per_sweep: int = 1_000_000  # the duplicate policy keeps the keys of this many lines in memory at a time
    workbook_chunk_bytes: int = 2**21
    stage_page_rows: int = 10_000
    max_unbucketed_fingerprints: int = 4096
    recent_search_days: int = 30
    retry_timeout_seconds: float = 4.0  # how long one delivery retries an unavailable target
    max_running_tasks: int = 8
    implicit_ftps_port: int = 990
    portal_page_rows: int = 50
    failed_logins_per_user: str = "30 per 5 minutes"

    @contextmanager
    def override(self, **limits: float | str) -> Iterator[None]:
        """Set `limits` for all threads until the block ends. An unknown name raises AttributeError."""
        previous_limits = {name: getattr(self, name) for name in limits}
        try:
            for name, value in limits.items():
                setattr(self, name, value)
            yield
        finally:
            for name, value in previous_limits.items():
                setattr(self, name, value)


tuning = Tuning()

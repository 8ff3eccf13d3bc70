"""Kubernetes' timestamps as seconds since 1970."""

from datetime import datetime


def seconds(timestamp: str | None) -> float:
    """0 if there is none, or if it is from before 1970: a client may write the year 0000, which Python lacks."""
    try:
        return max(datetime.fromisoformat(timestamp or "").timestamp(), 0)
    except (OverflowError, ValueError):
        return 0

"""One line a record on standard error, as text or JSON."""

import json
import logging
import sys
from typing import Any

from csr_approver.text import printable, timestamp

LEVELS = ("debug", "info", "warning", "error")

_root = logging.getLogger("csr_approver")
_audit = logging.getLogger("csr_approver.audit")
_to_json = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


class Log(logging.LoggerAdapter[logging.Logger]):
    """A logger whose lines name their cluster."""

    def __init__(self, cluster: str = "") -> None:
        super().__init__(_root, {"cluster": cluster})
        self._cluster = cluster

    def audit(self, level: int, message: str, fields: dict[str, Any]) -> None:
        if _audit.isEnabledFor(level):  # `_audit.log` would also search the stack for the caller, which no line shows.
            extra = {"cluster": self._cluster, "fields": fields}
            _audit.handle(_audit.makeRecord(_audit.name, level, "", 0, message, (), None, extra=extra))


class _Handler(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.as_json = self.name_cluster = False
        self.lost_lines = 0
        self.is_writing = False  # It stays so while a pipe is full.
        self._line_may_be_cut = False

    def emit(self, record: logging.LogRecord) -> None:
        self.is_writing = True
        try:
            # Looked up each time, because a progress bar replaces it.
            sys.stderr.write(("\n" if self._line_may_be_cut else "") + self.format(record) + "\n")
            sys.stderr.flush()
            self._line_may_be_cut = False
        except Exception:  # There is nowhere to report it, but in a metric and the exit code.
            self.lost_lines += 1
            self._line_may_be_cut = True
        finally:
            self.is_writing = False

    def format(self, record: logging.LogRecord) -> str:
        time, level = timestamp(record.created, "milliseconds"), record.levelname.lower()
        cluster, message = getattr(record, "cluster", ""), record.getMessage()
        trace = logging.Formatter().formatException(record.exc_info) if record.exc_info else ""
        if self.as_json:
            line = {"time": time, "level": level, "cluster": cluster, "msg": message, "traceback": trace}
            fields = getattr(record, "fields", None) or {}
            return _to_json({key: value for key, value in line.items() if value} | fields)
        where = f"[{cluster}] " if cluster and self.name_cluster else ""
        return "\n    ".join(map(printable, [f"{time} {level:7} {where}{message}", *trace.splitlines()]))


_handler = _Handler()


def lost_lines() -> int:
    """How many could not be written, as to a full disk or a closed pipe."""
    return _handler.lost_lines


def is_complete() -> bool:
    """Whether every line so far has been written."""
    return not (_handler.lost_lines or _handler.is_writing)


def configure(level: str, as_json: bool, name_cluster: bool) -> None:
    _handler.as_json, _handler.name_cluster = as_json, name_cluster
    logging.basicConfig(level=logging.WARNING, handlers=[_handler], force=True)
    logging.captureWarnings(True)
    _root.setLevel(level.upper())
    # The audit trail has no gaps, whatever the level.
    _audit.setLevel(logging.INFO if as_json else logging.NOTSET)

"""Progress of long work, as log records. The commands turn them into bars or periodic lines."""

import contextlib
import contextvars
import logging
import time
from collections.abc import Iterator

logger = logging.getLogger("keras_bert.progress")
_covered = contextvars.ContextVar("covered", default=False)


class Progress:
    """Counts finished work, and logs the count and the time left at most a few times a second."""

    def __init__(self, task: str, total: int | None, unit: str, done: int = 0) -> None:
        self.task, self.total, self.unit, self.done = task, total, unit, done
        self.note = ""
        self._first: int | None = None
        self._started = self._reported = time.monotonic()

    def advance(self, amount: int = 1, note: str = "") -> None:
        self.done += amount
        if self._first is None:  # The first piece includes tracing and compiling, so it says nothing of the pace.
            self._first, self._started = self.done, time.monotonic()
        self.note = note
        if _covered.get():
            return
        if self.finished or time.monotonic() - self._reported > 0.2:
            self._reported = time.monotonic()
            logger.info("%s", self, extra={"progress": self})

    @contextlib.contextmanager
    def alone(self) -> Iterator[None]:
        """Silences the progress of a piece of this work."""
        token = _covered.set(True)
        try:
            yield
        finally:
            _covered.reset(token)

    @property
    def finished(self) -> bool:
        return self.total is not None and self.done >= self.total

    def __str__(self) -> str:
        parts = [f"{self.task}: {self.done:,}" + (f"/{self.total:,}" if self.total else "") + f" {self.unit}"]
        if self.note:
            parts.append(self.note)
        if self.total and self._first is not None and self._first < self.done < self.total:
            pace = (time.monotonic() - self._started) / (self.done - self._first)
            minutes, seconds = divmod(round(pace * (self.total - self.done)), 60)
            parts.append(f"{minutes // 60}:{minutes % 60:02}:{seconds:02} left")
        return ", ".join(parts)

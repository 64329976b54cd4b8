"""The file that a liveness probe reads."""

from pathlib import Path
from time import monotonic

from ..exceptions import OperationError
from ..telemetry.log import Outage


class LivenessFile:
    def __init__(self, path: Path) -> None:
        try:
            path.touch()
        except OSError as error:
            raise OperationError(f"--liveness-file can't be written: {error}") from error
        self._path = path
        self._touched_at = monotonic()
        self._outage = Outage("The liveness file can't be touched")

    def touch(self) -> None:
        """Do so at most once a second."""
        if monotonic() < self._touched_at + 1:
            return
        self._touched_at = monotonic()
        try:
            self._path.touch()
        except OSError as error:
            self._outage.failed(error)
        else:
            self._outage.ended()

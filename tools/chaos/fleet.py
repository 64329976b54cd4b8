"""The publisher and consumer processes."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from tools.chaos.cues import Cue
from tools.chaos.history import Life
from tools.testbed.processes import Process
from tools.testbed.proxy import Proxy
from tools.testbed.waiting import wait_for

ROOT = Path(__file__).parents[2]


def _environment(config: dict[str, Any]) -> dict[str, str]:
    return os.environ | {
        "DJANGO_SETTINGS_MODULE": config.get("settings", "tools.chaos.project.settings"),
        "CHAOS_CONFIG": json.dumps(config),
    }


def manage(config: dict[str, Any], *arguments: str) -> str:
    """Run a management command to its end, and return its output."""
    result = subprocess.run(
        [sys.executable, "-m", "django", *arguments],
        env=_environment(config),
        cwd=ROOT,
        capture_output=True,
        text=True,
        timeout=60,
        check=False,
    )
    if result.returncode:
        raise RuntimeError(f"{' '.join(arguments)} failed:\n{result.stderr}")
    return result.stdout


class Worker:
    """A publisher or a consumer. Each of its lives has a journal and a log of its own."""

    process: Process

    def __init__(
        self,
        name: str,
        role: str,
        arguments: list[str],
        config: dict[str, Any],
        directory: Path,
        proxy: Proxy | None,
    ) -> None:
        self.name = name
        self.role = role
        self.proxy = proxy
        self.release = 0
        self.lives: dict[str, Life] = {}  # Those that have become ready.
        self._arguments = arguments
        self._config = config
        self._directory = directory
        self._lives = 0

    @property
    def life(self) -> str:
        return f"{self.name}.{self._lives}"

    @property
    def journal(self) -> Path:
        return self._directory / f"{self.life}.{self.role}"

    @property
    def log(self) -> Path:
        return self._directory / f"{self.life}.log"

    @property
    def stall(self) -> Cue:
        return Cue(self._directory, "stall", self.life)

    def start(self) -> None:
        self._lives += 1
        self.journal.touch()
        own = {"name": self.name, "life": self._lives, "journal": str(self.journal)}
        own["release"] = self.release
        self.process = Process(
            [sys.executable, "-m", *self._arguments],
            self.log,
            env=_environment(self._config | own),
            cwd=ROOT,
        )

    def wait_until_ready(self) -> None:
        wait_for(self._ready, 60, f"{self.life} to be ready")
        self.lives[self.life] = Life(self._config.get("group", ""), self.release, time.monotonic())

    def kill(self) -> None:
        self.process.kill()

    def require_running(self) -> None:
        if (code := self.process.exit_code) is not None:
            output = self.log.read_text()[-2000:]
            raise RuntimeError(f"{self.life} exited by itself, with code {code}:\n{output}")

    def _ready(self) -> bool:
        self.require_running()
        return any(line.startswith("Ready") for line in self.log.read_text().splitlines())

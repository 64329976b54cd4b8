"""A project that runs a released package, beside one that runs the present code."""

import subprocess
from types import SimpleNamespace

from tests.support.example import ROOT
from tests.support.project import Project

RELEASES = {"0.1.0": "bc6c418", "0.2.0": "63b72c7"}


class ReleasedProject(Project):
    """Shares the other project's Redis, and its journal."""

    def __init__(self, present, version="0.1.0"):
        super().__init__(present.directory / version, present.redis, SimpleNamespace())
        self.version = version
        commit = RELEASES[version]
        archive = subprocess.check_output(["git", "archive", commit, "reliable_pubsub"], cwd=ROOT)
        subprocess.run(["tar", "-x"], input=archive, cwd=self.directory, check=True)
        (self.directory / "journal").unlink()
        (self.directory / "journal").symlink_to(present.directory / "journal")
        # Every process proves which package it has imported.
        self.write(
            "app/__init__.py",
            f"import reliable_pubsub as p; assert p.__file__.startswith({str(self.directory)!r})",
        )

    def configure(self, *args, extra="", **options):
        super().configure(*args, extra=f"RELIABLE_PUBSUB.pop('TEST', None)\n{extra}", **options)

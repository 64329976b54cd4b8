"""Prints the path of a Python of 3.12 or later. If there is none, micromamba fetches one."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

VERSIONS = ("3.13", "3.14", "3.12")
_PROBE = "import ensurepip, sqlite3, ssl, sys; assert sys.version_info >= (3, 12)"


def candidates() -> list[str]:
    pyenv = Path(os.environ.get("PYENV_ROOT", "~/.pyenv")).expanduser()
    on_path = [shutil.which(f"python{version}") for version in VERSIONS]
    in_pyenv = [path for each in VERSIONS for path in pyenv.glob(f"versions/{each}.*/bin/python")]
    return [str(each) for each in (sys.executable, *on_path, *in_pyenv) if each]


def main(place_to_fetch_to: str) -> str:
    for each in candidates():  # Each is tried, since a pyenv shim is on PATH even if it can't run.
        if subprocess.run([each, "-c", _PROBE], capture_output=True, check=False).returncode == 0:
            return each
    if not shutil.which("micromamba"):
        sys.exit("The measures of tasks need Python 3.12 or later, or micromamba to fetch it with.")
    options = ["-qy", "-p", place_to_fetch_to, "--override-channels", "-c", "conda-forge"]
    command = ["micromamba", "create", *options, f"python={VERSIONS[0]}"]
    subprocess.run(command, stdout=sys.stderr, check=True)
    return f"{place_to_fetch_to}/bin/python"


if __name__ == "__main__":
    print(main(os.path.abspath(sys.argv[1])))

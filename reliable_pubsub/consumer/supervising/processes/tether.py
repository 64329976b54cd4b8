"""
A script that ties its life to its parent's, and then becomes the command that it is given.

Popen's preexec_fn would do the same, but can deadlock in a parent that has threads.
"""

import contextlib
import os
import signal
import sys

PR_SET_PDEATHSIG = 1


def main(parent: str, *command: str) -> None:
    # A Ctrl-C would print a traceback from each starting child. The parent ends those.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if sys.platform == "linux":  # Elsewhere the child has to notice by itself.
        with contextlib.suppress(ImportError, OSError):
            import ctypes

            ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    if os.getppid() == int(parent):
        os.execv(command[0], command)


if __name__ == "__main__":
    main(*sys.argv[1:])

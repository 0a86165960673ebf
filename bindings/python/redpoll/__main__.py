"""The `redpoll` command, which is also `python -m redpoll`."""

import os
import signal
import sys

from . import _core
from ._certificates import trust_what_python_trusts


def main() -> int:
    trust_what_python_trusts()
    # Python catches or ignores these; the command should meet them as the stand-alone program does.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    return _core.run_command_line([os.fsencode(argument) for argument in sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())

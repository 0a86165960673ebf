"""The `redpoll` command, which is also `python -m redpoll`."""

import os
import signal
import ssl
import sys

from . import _core


def trust_what_python_trusts() -> None:
    """A wheel brings its own OpenSSL, which does not know where this system keeps its certificates."""
    paths = ssl.get_default_verify_paths()
    for variable, path in ("SSL_CERT_FILE", paths.cafile), ("SSL_CERT_DIR", paths.capath):
        if path is not None:
            os.environ.setdefault(variable, path)


def main() -> int:
    trust_what_python_trusts()
    # Python catches or ignores these; the command should meet them as the stand-alone program does.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    return _core.run_command_line([os.fsencode(argument) for argument in sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())

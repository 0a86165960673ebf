"""Which authorities the extension's TLS clients trust."""

import os
import ssl


def trust_what_python_trusts() -> None:
    """A wheel brings its own OpenSSL, which does not know where this system keeps its certificates."""
    paths = ssl.get_default_verify_paths()
    for variable, path in ("SSL_CERT_FILE", paths.cafile), ("SSL_CERT_DIR", paths.capath):
        if path is not None:
            os.environ.setdefault(variable, path)

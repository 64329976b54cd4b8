"""Reads TLS options, and tells a mistake in them from a fault of the network."""

import errno
import ssl
from typing import Any

_FILE_ERRORS = (errno.ENOENT, errno.EACCES, errno.EISDIR, errno.ENOTDIR)


def normalized(options: dict[str, Any]) -> dict[str, Any]:
    """Accept CERT_NONE and its relatives, as Celery spells them, for redis-py's "none"."""
    given = options.get("ssl_cert_reqs", ssl.CERT_REQUIRED)
    if given in (None, ssl.CERT_NONE):
        given = "none"
    if not isinstance(given, str):
        return options
    level = given.lower().removeprefix("ssl.").removeprefix("cert_")
    # Before version 6, redis-py fails if it is to check the name but not the certificate.
    unchecked = {"ssl_check_hostname": False} if level == "none" else {}
    return options | {"ssl_cert_reqs": level} | unchecked


def is_untrusted(error: BaseException) -> bool:
    return isinstance(error.__context__, ssl.SSLCertVerificationError)


def is_mistake(error: BaseException) -> bool:
    """Tell whether a TLS connection failed because of its options, rather than the network."""
    cause = error.__context__ or error
    if type(cause) is ssl.SSLError:  # Its subclasses mean that the connection was cut.
        return "EOF" not in str(cause) and "INTERNAL_ERROR" not in str(cause)
    return isinstance(cause, ValueError) or getattr(cause, "errno", None) in _FILE_ERRORS

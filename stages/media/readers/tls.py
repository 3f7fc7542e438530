"""CA certificates for TLS sources. PyAV's GnuTLS looks only where Red Hat systems keep them."""

import os
import socket
import ssl
from pathlib import Path
from urllib.parse import urlsplit

from stages.utils.errors import InputError, get_error_message

DEFAULT_PORTS = {"https": 443, "rtsps": 322}
SYSTEM_CA_FILES = (
    "/etc/ssl/certs/ca-certificates.crt",  # Debian, Ubuntu, Arch, Alpine
    "/etc/pki/tls/certs/ca-bundle.crt",  # Red Hat, Fedora
    "/etc/ssl/ca-bundle.pem",  # SUSE
    "/etc/ssl/cert.pem",  # macOS, BSD
)


def find_ca_file() -> str | None:
    """Return `SSL_CERT_FILE`, or else the system's CA bundle. None leaves the choice to FFmpeg."""
    if ca_file := os.environ.get("SSL_CERT_FILE"):
        return ca_file
    candidates = (*SYSTEM_CA_FILES, ssl.get_default_verify_paths().openssl_cafile)
    return next((path for path in candidates if Path(path).is_file()), None)


def get_tls_options() -> dict[str, str]:
    """Return the FFmpeg options that verify a server against the CA file."""
    ca_file = find_ca_file()
    return {"tls_verify": "1"} | ({"ca_file": ca_file} if ca_file else {})


def find_certificate_error(url: str, timeout_seconds: float) -> str | None:
    """Return why the certificate of `url`'s server is rejected, or None if that is not the cause.

    FFmpeg reports a rejected certificate as a plain I/O error, so this repeats the handshake.

    Raises:
        InputError: The CA file cannot be loaded.
    """
    ca_file = find_ca_file()
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        if ca_file:
            context.load_verify_locations(ca_file)
        else:
            context.load_default_certs()
    except OSError as error:
        raise InputError(
            f"cannot load CA certificates from {ca_file}: {get_error_message(error)}; "
            "set SSL_CERT_FILE to a PEM file of them"
        ) from None
    try:
        parts = urlsplit(url)
        address = (parts.hostname, parts.port or DEFAULT_PORTS[parts.scheme])
        with socket.create_connection(address, timeout_seconds) as connection:
            context.wrap_socket(connection, server_hostname=parts.hostname).close()
    except ssl.SSLCertVerificationError as error:
        return (
            f"its TLS certificate was rejected ({error.verify_message.rstrip('.')}) with the CA "
            f"certificates of {ca_file or 'the system'}; set SSL_CERT_FILE to trust others"
        )
    except (OSError, ValueError):
        pass
    return None

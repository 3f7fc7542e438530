"""CURVE keys. A worker's directory holds its key and allow-list; a client's, both ends' keys."""

import re
from pathlib import Path

import zmq.auth

from stages.utils.errors import InputError, get_error_message, translate_write_errors

WORKER = "worker"
ALLOWED = "allowed"
CLIENT = "client"
Z85_KEY_LENGTH = 40


def create_keys(directory: Path, client: str) -> None:
    """Create keys for `client` in `directory`, and allow them. Create `worker/` if it is absent."""
    if not re.fullmatch(r"\w[\w.-]*", client) or client.casefold() == WORKER:
        raise InputError(f"a client cannot be named {client!r}; use letters, digits, . and -")
    worker_directory = directory / WORKER
    client_directory = directory / client
    if client_directory.exists():
        raise InputError(f"{client_directory} already exists; name another client with --client")
    with translate_write_errors(directory):
        for private_directory in (worker_directory, worker_directory / ALLOWED, client_directory):
            private_directory.mkdir(0o700, parents=True, exist_ok=True)
        if not (worker_directory / f"{WORKER}.key_secret").exists():
            zmq.auth.create_certificates(worker_directory, WORKER)
        public_path, _ = zmq.auth.create_certificates(client_directory, CLIENT)
        Path(public_path).replace(worker_directory / ALLOWED / f"{client}.key")
        (client_directory / f"{WORKER}.key").write_bytes(
            (worker_directory / f"{WORKER}.key").read_bytes()
        )
        for secret_path in (
            *worker_directory.glob("*.key_secret"),
            *client_directory.glob("*.key_secret"),
        ):
            secret_path.chmod(0o600)


def read_key(path: Path) -> tuple[bytes, bytes]:
    """Return the Z85-encoded public and secret keys. The latter is empty for a public file."""
    try:
        public_key, secret_key = zmq.auth.load_certificate(path)
    except (OSError, ValueError) as error:
        raise InputError(
            f"cannot read the key {path} ({get_error_message(error)}); `endostream keys DIR` makes "
            "DIR/worker for `worker`, and DIR/client for `run`"
        ) from error
    is_secret_invalid = path.suffix == ".key_secret" and len(secret_key or "") != Z85_KEY_LENGTH
    if len(public_key) != Z85_KEY_LENGTH or is_secret_invalid:
        raise InputError(f"the key {path} is damaged; copy it again")
    return public_key, secret_key or b""


def parse_tcp_address(text: str) -> str:
    """Return the ZeroMQ endpoint for `text`, which is HOST:PORT with or without tcp://."""
    address = text.strip().removeprefix("tcp://").rstrip("/")
    if not re.fullmatch(r"[\w.*:\[\]-]+:\d{1,5}", address):
        raise InputError("a worker's address should be HOST:PORT")
    return "tcp://" + re.sub("^localhost:", "127.0.0.1:", address)

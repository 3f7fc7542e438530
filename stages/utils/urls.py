"""Stream names. A URL can hold a password or a key, so print it only through `redact_url`."""

import re

PIPE = "-"


def is_stream(name: str) -> bool:
    """Return whether `name` is a URL or `-`."""
    return name == PIPE or "://" in name


def get_url_scheme(name: str) -> str:
    """Return the lowercase scheme of `name`, or an empty string if it is not a URL."""
    match = re.match(r"\s*([a-z][a-z0-9+]+)://", name, re.IGNORECASE)
    return match[1].lower() if match else ""


def normalize_url(url: str) -> str:
    """Return `url` with a lowercase scheme, as FFmpeg requires, and no surrounding whitespace."""
    return get_url_scheme(url) + url[url.index("://") :].rstrip()


def redact_url(name: str) -> str:
    """Return `name` without credentials, for messages and reports.

    A URL is reduced to its scheme, host and port. Any other name is unchanged, unless it looks like
    a mistyped URL with a password.
    """
    if "://" not in name:
        return re.sub(r"(?<=..):.*@", ":...@", name, flags=re.DOTALL)
    authority, *rest = re.split(r"[/?#]", name.split("://", 1)[1], maxsplit=1)
    # A password that contains an unescaped slash would be mistaken for the host.
    host = "..." if "@" in "".join(rest) else authority.rpartition("@")[2].strip()
    return f"{get_url_scheme(name)}://{host}"

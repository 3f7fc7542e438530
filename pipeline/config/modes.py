"""Which settings work in which mode. A setting that a mode would ignore is refused there."""

from typing import Any

from pipeline.config.setting_metadata import Mode
from pipeline.config.settings import SETTING_METADATA, Settings
from stages.media.readers.base import Recording
from stages.media.readers.video import VideoRecording
from stages.utils.errors import InputError

__all__ = ["MODES_BY_SETTING", "Mode", "check_deinterlace", "check_settings"]

MODES_BY_SETTING = {name: metadata.modes for name, metadata in SETTING_METADATA.items()}


def check_settings(settings: Settings, mode: Mode) -> None:
    """Raise InputError if `settings` holds a value, other than a default, that `mode` ignores."""
    values = settings.model_dump(exclude_defaults=True)
    if settings.nbi_profile:
        values.pop("nbi", None)  # It is implied by the profile.
    for name, value in values.items():
        metadata = SETTING_METADATA[name]
        if settings.remote and metadata.set_by_worker:
            raise InputError(f"{_format_setting(name, value)} is for the remote worker to set")
        if mode in metadata.modes or value == metadata.implicit_value:
            continue
        remedy = "leave it out"
        if mode == Mode.FILE and Mode.PLAY in metadata.modes:
            remedy = "use `endostream review`, or add --play to play it live, dropping frames"
        elif mode == Mode.PIPE and Mode.FILE in metadata.modes:
            remedy = "leave it out, or give a file's name as the input in place of -"
        elif mode == Mode.WORKER and metadata.remote_allowed:
            remedy = "each client sets it"
        raise InputError(f"{_format_setting(name, value)} does not apply to {mode}; {remedy}")
    if settings.keys and not settings.remote:
        raise InputError("the setting keys (--keys) is for a remote worker; add --remote HOST:PORT")


def check_deinterlace(settings: Settings, recording: Recording) -> None:
    """Raise InputError if `settings` forces deinterlacing on images, which would ignore it."""
    if settings.deinterlace == "on" and not isinstance(recording, VideoRecording):
        setting = _format_setting("deinterlace", settings.deinterlace)
        raise InputError(f"{setting} does not apply to images, only to video; leave it out")


def _format_setting(name: str, value: Any) -> str:
    return f"{name} = {value!r:.60} (--{name.replace('_', '-')})"

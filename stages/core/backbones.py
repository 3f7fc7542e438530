"""Access to timm's image backbones."""

from typing import Any

from stages.utils.errors import InputError, format_error
from stages.utils.optional import import_optional


def create_timm_backbone(name: str, pretrained: bool) -> Any:
    """Return timm's model `name` without its classifier. `pretrained` downloads its weights."""
    timm = import_optional("timm", "train")
    try:
        return timm.create_model(name, pretrained, num_classes=0)
    except Exception as error:  # timm's and the hub's exceptions share no base class.
        raise InputError(f"timm cannot give the backbone {name} ({format_error(error)})") from error

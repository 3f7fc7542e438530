"""The settings that each page chooses for itself. They never reach an output or another page."""

from typing import Self

from pydantic import Field

from pipeline.config.settings import Settings
from stages.draw.options import MIN_OPACITY, OverlayStyle
from stages.utils.config import Config


class PictureChoices(Config):
    """The choices that change pixels, and so need a view from the server."""

    enhance: bool
    nbi: bool
    shadow_lift: float = Field(ge=0, le=1)
    sharpen: float = Field(ge=0, le=1)

    @classmethod
    def from_settings(cls, settings: "Settings | PictureChoices") -> Self:
        """Return the values that `settings` has for the fields of this class."""
        return cls(**{name: getattr(settings, name) for name in cls.model_fields})


class ViewChoices(PictureChoices):
    """All of a page's choices. The page applies those that `PictureChoices` lacks by itself."""

    overlay: bool
    overlay_style: OverlayStyle
    overlay_opacity: float = Field(ge=MIN_OPACITY, le=1)
    alpha: float = Field(gt=0, lt=1)
    failure_db: float = Field(ge=5, le=60)

    @property
    def picture(self) -> PictureChoices:
        return PictureChoices.from_settings(self)

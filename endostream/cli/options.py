"""Options that several commands share. A value of None defers to the settings or the recipe."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

Device = Annotated[str | None, Option(help="auto, cpu, cuda or cuda:N.  [default: auto]")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace an existing output.")]
Output = Annotated[Path, Option("-o", "--output", help="The file to write.")]
Json = Annotated[bool, Option("--json", help="Print JSON instead of a table.")]
Model = Annotated[
    str | None,
    Option(
        metavar="NAME|FILE",
        help="The SR model: realtime (a CPU's default), quality (a GPU's), uncapstsr, "
        "a checkpoint, or an image model that spandrel loads.",
    ),
]
TrustModel = Annotated[
    str | None, Option(metavar="NAME|FILE", help="The error network.  [default: the model's own]")
]
EnhanceModel = Annotated[
    str | None, Option(metavar="NAME|FILE", help="The enhancer.  [default: realtime]")
]
Calibration = Annotated[str | None, Option(metavar="FILE", help="From `calibrate`.")]
Backend = Annotated[
    str | None, Option(metavar="NAME", help="auto, eager, cpu, cuda, compiled or tensorrt.")
]
Alpha = Annotated[
    float | None, Option(help="Share of failing blocks that the mask may miss.  [default: 0.1]")
]
FailureDb = Annotated[
    float | None, Option(help="A block fails when its PSNR is under this.  [default: 22]")
]
Config = Annotated[
    str | None, Option(metavar="FILE|PRESET", help="TOML settings, or capsule, live or paper.")
]
Scale = Annotated[str | None, Option(metavar="auto|4|2|1", help="The output scale.")]
Crop = Annotated[str | None, Option(metavar="X,Y,W,H", help="Process this region alone.")]
CropSurround = Annotated[bool | None, Option(help="Crop to the recording's field of view.")]
Blank = Annotated[
    list[str] | None, Option(metavar="X,Y,W,H", help="Black out this region; repeatable.")
]
Pattern = Annotated[
    str | None, Option(metavar="GLOB", help="Read only these files of a directory.")
]
Deinterlace = Annotated[
    str | None, Option(metavar="auto|on|off", help="auto: as flagged or detected.")
]
SR = Annotated[bool | None, Option(help="Super-resolution, and with it the mask.")]
Enhance = Annotated[bool | None, Option(help="Low-light enhancement.")]
ShadowLift = Annotated[
    float | None, Option(help="Brighten dark tissue in every frame, from 0 to 1.  [default: 0]")
]
Sharpen = Annotated[
    float | None, Option(help="Enhance vessels and surface pattern, from 0 to 1.  [default: 0]")
]
Overlay = Annotated[bool | None, Option(help="Draw the mask and the status label.")]
OverlayStyle = Annotated[
    str | None, Option(metavar="NAME", help="outline, tint, inset or label.  [default: outline]")
]
OverlayOpacity = Annotated[
    float | None, Option(help="Of the drawn mask, from 0.1 to 1.  [default: 0.7]")
]
LabelPosition = Annotated[
    str | None,
    Option(
        metavar="auto|CORNER",
        help="top-left, top-right, bottom-left or bottom-right; auto avoids burnt-in text.",
    ),
]
SkipRepeats = Annotated[
    bool | None, Option(help="Reuse the result for a frame that is the last one, recompressed.")
]
Lossless = Annotated[bool | None, Option(help="Write video as lossless RGB H.264.")]
Audio = Annotated[bool | None, Option(help="Keep the sound, which can hold names.")]
Nbi = Annotated[bool | None, Option(help="Simulate narrow-band imaging.")]
NbiProfile = Annotated[
    str | None, Option(metavar="FILE", help="From `fit nbi`.  [default: for an sRGB camera]")
]
NarrowBandDirectory = Annotated[
    Path | None, Option(metavar="DIR", help="Real narrow-band frames of any tissue.")
]
Classifier = Annotated[str | None, Option(metavar="FILE", help="From `train classifier`.")]


def select_setting_overrides(arguments: dict[str, Any]) -> dict[str, Any]:
    """Return those of a command's `arguments` that are named after a field of `Settings`."""
    from pipeline.config.settings import Settings

    return {name: value for name, value in arguments.items() if name in Settings.model_fields}

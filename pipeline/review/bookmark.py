"""One bookmark, and the edits that a page can make to it."""

from typing import Annotated, Literal, Self

from pydantic import Field

from pipeline.config.view_choices import ViewChoices
from pipeline.offline.input_hash import hash_json
from pipeline.review.file_anchors import FileAnchor
from stages.core.rendered_frame import RenderedFrame
from stages.utils.config import Config
from stages.utils.errors import InputError

MAX_NOTE_LENGTH = 4000
MAX_CONFLICT_COUNT = 20
MAX_SHAPE_COUNT = 50

Note = Annotated[str, Field(max_length=MAX_NOTE_LENGTH)]
Coordinate = Annotated[float, Field(ge=0, le=1)]
Landmark = Literal["stomach", "duodenum", "cecum", "exit"]


class Shape(Config):
    """An arrow from `start` to `end`, or a circle about `start` through `end`.

    Points are (x, y), as fractions of the width and height of the frame before any crop.
    """

    kind: Literal["arrow", "circle"]
    start: tuple[Coordinate, Coordinate]
    end: tuple[Coordinate, Coordinate]


class BookmarkEdit(Config):
    """A change that commutes with those of other pages, so that none overwrites another."""

    note: Note | None = None
    replaces: list[Note] = Field(default=[], max_length=MAX_CONFLICT_COUNT + 1)
    """The versions of the note that `note` was written over. Any other version is kept."""
    add_shapes: list[Shape] = Field(default=[], max_length=MAX_SHAPE_COUNT)
    remove_shapes: list[Shape] = Field(default=[], max_length=MAX_SHAPE_COUNT)
    landmark: Landmark | Literal[""] | None = None
    """An empty string removes the landmark."""


class Bookmark(Config):
    frame: int = Field(ge=0)
    seconds: float | None = None
    masked: float | None = None
    status: str = ""
    reason: str = ""
    alpha: float | None = None
    failure_db: float | None = None
    """The fields from `seconds` to this one are those displayed when the bookmark was created."""
    note: Note = ""
    conflicts: list[Note] = Field(default=[], max_length=MAX_CONFLICT_COUNT)
    """Versions of the note that were written without sight of `note`."""
    shapes: list[Shape] = Field(default=[], max_length=MAX_SHAPE_COUNT)
    landmark: Landmark | None = None
    file: FileAnchor | None = None
    """In a directory, this identifies the frame, and `frame` is only its last known index."""

    @property
    def revision(self) -> str:
        """A hash of everything that a user can edit."""
        return hash_json(self.model_dump(include={"note", "conflicts", "shapes", "landmark"}))[:16]

    def with_measurements(self, processed: RenderedFrame | None, choices: ViewChoices) -> Self:
        """Return a copy that describes `processed`, which is None for a damaged frame."""
        values: dict[str, object] = dict.fromkeys(("masked", "alpha", "failure_db"))
        values |= {"status": "damaged", "reason": ""}
        if processed:
            result = processed.result
            values["seconds"] = round(processed.pts_seconds, 4)
            values["status"] = str(result.status)
            values["reason"] = str(result.reason or "")
            if result.masked is not None:
                values["masked"] = round(result.masked, 5)
                values |= choices.model_dump(include={"alpha", "failure_db"})
        return self.model_copy(update=values)

    def apply_edit(self, edit: BookmarkEdit) -> Self:
        """Return the edited bookmark. Repeating an edit changes nothing more.

        Raises:
            InputError: The result would exceed `MAX_CONFLICT_COUNT` or `MAX_SHAPE_COUNT`.
        """
        versions = [self.note, *self.conflicts]
        if edit.note is not None:
            replaced = [edit.note if version in edit.replaces else version for version in versions]
            versions = [*replaced, edit.note]
        note, *conflicts = [version for version in dict.fromkeys(versions) if version] or [""]
        if len(conflicts) > MAX_CONFLICT_COUNT:
            raise InputError(
                f"the note on frame {self.frame} has {MAX_CONFLICT_COUNT} conflicting versions, "
                "which is the limit; resolve some first"
            )
        all_shapes = dict.fromkeys([*self.shapes, *edit.add_shapes])
        shapes = [shape for shape in all_shapes if shape not in edit.remove_shapes]
        if len(shapes) > MAX_SHAPE_COUNT:
            raise InputError(f"a bookmark can have at most {MAX_SHAPE_COUNT} arrows and circles")
        landmark = self.landmark if edit.landmark is None else edit.landmark or None
        changes = {"note": note, "conflicts": conflicts, "shapes": shapes, "landmark": landmark}
        return self.model_copy(update=changes)

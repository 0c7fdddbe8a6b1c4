"""The small JSON files beside the segments."""

import logging
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from draftset.errors import InputError
from draftset.storage import Folder

logger = logging.getLogger(__name__)

M = TypeVar("M", bound=BaseModel)


def read_note(folder: Folder, name: str, shape: type[M], without_it: str = "") -> M | None:
    """A damaged note is passed over, since a run writes it anew, unless `without_it` says what
    would be lost."""
    path = folder.path(file := f"{name}.json")
    try:
        return None if (data := folder.read(file)) is None else shape.model_validate_json(data)
    except ValidationError:
        if without_it:
            raise InputError(
                f"{path} is damaged.\n  Restore it from a backup, or remove it: {without_it}."
            ) from None
        logger.debug("%s is damaged, and is passed over.", path)
        return None

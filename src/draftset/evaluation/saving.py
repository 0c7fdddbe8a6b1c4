"""An evaluation's folder in the output: evaluations/TIME-ID, with result.json and report.html."""

import logging
import uuid

from draftset.errors import DraftsetError
from draftset.evaluation.page import render
from draftset.evaluation.result import Result
from draftset.storage import Folder

logger = logging.getLogger(__name__)


def save(result: Result, output: Folder) -> Result:
    """The figures are paid for, so an output that cannot be written to does not lose them."""
    folder = output / "evaluations" / f"{result.created:%Y%m%dT%H%M%SZ}-{uuid.uuid4().hex[:6]}"
    saved = result.model_copy(update={"page": folder.path("report.html")})
    try:
        folder.write("report.html", render(saved).encode())
        folder.write("result.json", saved.model_dump_json(indent=1).encode())
    except DraftsetError as error:
        logger.warning("The evaluation was not saved. %s", error)
        return result
    return saved

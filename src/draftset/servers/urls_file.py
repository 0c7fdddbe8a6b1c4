"""The file that `server.urls_file` names."""

from pathlib import Path

from draftset.errors import InputError
from draftset.recipe.server import base_url

_MOST_CHARACTERS = 1 << 20


def read_urls(path: str) -> list[str]:
    """Spaces or commas may stand between them, and # begins a comment."""
    try:
        with Path(path).open(encoding="utf-8-sig") as file:
            text = file.read(_MOST_CHARACTERS + 1)
    except (OSError, UnicodeDecodeError) as error:
        why = error.strerror if isinstance(error, OSError) else "it is not UTF-8 text"
        raise InputError(
            f"server.urls_file: cannot read {path}: {why}.\n"
            "  Write one URL to a line there. An empty file waits for servers."
        ) from error
    if len(text) > _MOST_CHARACTERS:
        raise InputError(f"server.urls_file: {path} is over 1 MB. Is it the list of servers?")
    urls: dict[str, None] = {}
    for number, line in enumerate(text.splitlines(), 1):
        try:
            words = line.partition("#")[0].replace(",", " ").split()
            urls.update(dict.fromkeys(map(base_url, words)))
        except ValueError as error:
            raise InputError(f"{path}, line {number}: {error}.") from error
    return list(urls)

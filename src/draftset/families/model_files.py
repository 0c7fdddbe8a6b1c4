"""Loading a model's tokenizer and config from a folder or the Hub, without its weights."""

import importlib
import json
import os
from pathlib import Path
from typing import Any

from draftset.errors import InputError


def read_json(source: str, name: str) -> dict[str, Any]:
    """One of the model's JSON files, or nothing if the model has no such file."""
    from transformers.utils import cached_file

    if Path(source).is_absolute() and not Path(source).is_dir():
        raise InputError(_cannot_load(source, "there is no such folder"))
    try:
        path = cached_file(source, name, _raise_exceptions_for_missing_entries=False)
        return dict(json.loads(Path(path).read_bytes())) if path else {}
    except (OSError, ValueError) as error:
        raise InputError(_cannot_load(source, error)) from error


def load_tokenizer(source: str, trust_remote_code: bool) -> Any:
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    from transformers import AutoTokenizer
    from transformers.dynamic_module_utils import get_class_from_dynamic_module

    config = read_json(source, "tokenizer_config.json")
    own_classes = dict(config.get("auto_map") or {}).get("AutoTokenizer") or []
    own_class = next((name for name in reversed(own_classes) if name), None)
    if own_class and not trust_remote_code:
        raise InputError(
            f"The tokenizer of {source} is Python code in the model's repository.\n"
            "  If you trust it, set `model.trust_remote_code: true`, or give `draftset probe` "
            "--trust-remote-code."
        )
    if own_class:
        _restore_moved_function()
    try:
        # AutoTokenizer has put a generic class in the place of Kimi's own, shifting its ids.
        loader = get_class_from_dynamic_module(own_class, source) if own_class else AutoTokenizer
        tokenizer = loader.from_pretrained(source, trust_remote_code=trust_remote_code)
    except ImportError as error:
        raise InputError(
            f"The tokenizer of {source} needs Python code that is not here: {_first_line(error)}\n"
            "  Install what it names, or get the newest copy of the model's tokenizer files."
        ) from error
    except Exception as error:  # remote code and the Hub client raise anything
        raise InputError(_cannot_load(source, error)) from error
    _check_added_tokens(source, tokenizer, config)
    return tokenizer


def _restore_moved_function() -> None:
    """Older copies of Kimi's tokenizer import it from where transformers 4 had it."""
    from transformers.convert_slow_tokenizer import bytes_to_unicode

    gpt2 = importlib.import_module("transformers.models.gpt2.tokenization_gpt2")
    vars(gpt2).setdefault("bytes_to_unicode", bytes_to_unicode)


def _check_added_tokens(source: str, tokenizer: Any, config: dict[str, Any]) -> None:
    for token_id, token in config.get("added_tokens_decoder", {}).items():
        loaded = tokenizer.convert_tokens_to_ids(token["content"])
        if loaded != int(token_id):
            raise InputError(
                f"The tokenizer of {source} loaded wrongly: {token['content']} should be token "
                f"{token_id} and is {loaded}.\n  Install another version of transformers; "
                "the one that the server runs is a safe choice."
            )


def _first_line(cause: object) -> str:
    return str(cause).strip().partition("\n")[0] or type(cause).__name__


def _cannot_load(source: str, cause: object) -> str:
    return (
        f"Cannot load the tokenizer of {source}: {_first_line(cause)}\n"
        "  It is needed on this machine. Check `model.id`, or point `model.tokenizer` at a "
        "folder with the model's tokenizer files."
    )

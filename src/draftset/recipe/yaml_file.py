"""Reading a recipe's YAML as people mean it, with the line of every key."""

from pathlib import Path
from typing import Any, TypeAlias

import yaml

from draftset.errors import InputError

MAX_BYTES = 1_000_000
MAX_DEPTH = 20
MAX_VALUES = 100_000  # aliases can make a small file stand for billions

KeyPath: TypeAlias = tuple[str | int, ...]


def read_yaml(path: Path) -> tuple[dict[str, Any], dict[KeyPath, int]]:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read the recipe {path}: {error.strerror}.") from error
    if len(data) > MAX_BYTES:
        raise InputError(f"{path} is over {MAX_BYTES:,} bytes, which no recipe is.")
    reader = _Reader(path)
    try:
        root = yaml.compose(data, yaml.SafeLoader)
        if not isinstance(root, yaml.MappingNode):
            raise InputError(f"{path} is not a recipe. `draftset init` writes one to start from.")
        return reader.value(root, ()), reader.lines
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        fix = " Indent with spaces." if "'\\t'" in str(error.problem) else ""
        raise InputError(f"{path}:{line}: this is not valid YAML: {error.problem}.{fix}") from None
    except yaml.YAMLError as error:
        problem = str(error).splitlines()[0]
        raise InputError(f"{path} is not UTF-8 text ({problem}). Save it as UTF-8.") from None
    except RecursionError:
        raise InputError(f"{path} nests deeper than {MAX_DEPTH} levels.") from None


def _has_colon(key: yaml.Node, value: yaml.Node) -> bool:
    """YAML reads `{instruction: Be brief, please}` as having a second key that is left blank."""
    if value.value != "" or value.start_mark.pointer < key.end_mark.pointer:  # or it is an alias
        return True
    text = key.end_mark.buffer or ""
    return ":" in text[key.end_mark.pointer : value.start_mark.pointer]


class _Reader:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.lines: dict[KeyPath, int] = {}

    def value(self, node: yaml.Node, where: KeyPath) -> Any:
        self.lines.setdefault(where, node.start_mark.line + 1)
        if len(where) > MAX_DEPTH or len(self.lines) > MAX_VALUES:
            raise InputError(
                f"{self.path}:{node.start_mark.line + 1}: a recipe holds at most "
                f"{MAX_VALUES:,} values, {MAX_DEPTH} levels deep."
            )
        if isinstance(node, yaml.SequenceNode):
            return [self.value(item, (*where, index)) for index, item in enumerate(node.value)]
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, where)
        return self._scalar(node)

    def _mapping(self, node: yaml.MappingNode, where: KeyPath) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key_node, value_node in node.value:
            key, line = str(key_node.value), key_node.start_mark.line + 1
            if key in own:
                raise InputError(f"{self.path}:{line}: `{key}` is written twice. Keep one.")
            if node.flow_style and not _has_colon(key_node, value_node):
                raise InputError(
                    f"{self.path}:{line}: `{key}` stands between braces with no `: ` after it.\n"
                    "  A comma ends a value there: quote a text that has one, and write 0.7, "
                    "not 0,7."
                )
            self.lines[(*where, key)] = line
            value = self.value(value_node, (*where, key))
            if key == "<<" and isinstance(value, dict):
                merged |= value
            elif value is not None or where == ("datasets",):  # a key left blank is not set
                own[key] = value
        return merged | own

    def _scalar(self, node: yaml.Node) -> Any:
        """Keep the text wherever YAML 1.1 would change it: 1.10, 010, 22:00, 2026-02-01, no."""
        kind, text = node.tag.rpartition(":")[2], str(node.value)
        if not getattr(node, "style", None) and "\xa0" in text:
            raise InputError(
                f"{self.path}:{node.start_mark.line + 1}: this line has a non-breaking space, as "
                "text pasted from a web page does. Type it again, or quote the value."
            )
        if kind == "null":
            return None
        if kind == "bool" and text.lower() in ("true", "false"):
            return text.lower() == "true"
        for number in (int, float) if kind in ("int", "float") else ():
            try:
                if str(number(text)) == text:
                    return number(text)
            except ValueError:
                continue
        return text

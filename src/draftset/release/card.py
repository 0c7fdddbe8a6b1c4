"""A release's README.md: a dataset card that also tells `datasets.load_dataset` where rows are."""

import re

import yaml

from draftset.gates.remarks import describe_variants, doubts
from draftset.release.manifest import Manifest
from draftset.wording import counted

_BODY = """\
# {model}: its own replies, as tokens

Release `{release}`, made by draftset {draftset} for training an EAGLE-3 draft.{partial}

```python
from datasets import load_dataset

rows = load_dataset("{place}")
```

`input_ids` are the prompt ids that the model saw, then the ids that it sampled. `loss_mask` is 1 on
every sampled token, the stop token included, and is not shifted. A row with `finish_reason`
`length` was cut by the token limit. One with `exact` false was imported from text.

{table}
{variants}
{rows}. The split goes by a hash of the first user message.
The prompts keep their sources' licences, and the replies are subject to the model's.
{left_out}{doubts}
`manifest.json` accounts for every conversation that was read.{report}
"""


def card(manifest: Manifest, repository: str = "") -> str:
    """For the release's own folder, or for this repository on the Hub."""
    files = [{"split": split, "path": f"data/{split}-*"} for split, n in manifest.rows.items() if n]
    header = {
        "configs": [{"config_name": "default", "data_files": files}],
        "task_categories": ["text-generation"],
        "tags": ["eagle3", "speculative-decoding", "synthetic"],
    }
    model = manifest.provenance.model
    left_out = ", ".join(map(markdown_text, manifest.left_out))
    body = _BODY.format(
        model=markdown_text(f"{model.id} {model.version}".strip()),
        release=manifest.release,
        place=repository or "PATH_OF_THIS_FOLDER",
        report="" if repository else " `report.html` draws it.",
        draftset=manifest.provenance.draftset,
        partial=" **It is partial:** the run was not finished." if manifest.partial else "",
        table=_table(manifest),
        variants=_variants(manifest),
        rows=" and ".join(counted(n, f"{split} row") for split, n in manifest.rows.items()),
        left_out=f"\nLeft out: {left_out}. The manifest says why.\n" if left_out else "",
        doubts="".join(f"\n{markdown_text(line)}\n" for line in doubts(manifest.datasets)),
    )
    return f"---\n{yaml.safe_dump(header, sort_keys=False)}---\n\n{body}"


def markdown_text(text: str) -> str:
    """Text that stays text, in a table cell too."""
    return re.sub(r"([\\`*_\[\]<>|&~])", r"\\\1", " ".join(text.split()))


def _variants(manifest: Manifest) -> str:
    accounts = manifest.datasets.items()
    lines = [f"- {markdown_text(line)}\n" for each in accounts for line in describe_variants(*each)]
    return "".join(
        ["\nThe column `variant` says how a row was asked for:\n\n", *lines] * bool(lines)
    )


def _table(manifest: Manifest) -> str:
    lines = [
        "| Dataset | Source | Revision | Licence | Conversations | Rows | Supervised tokens |",
        "|---|---|---|---|--:|--:|--:|",
    ]
    for name, account in manifest.datasets.items():
        source = (account.source.get(key, "") for key in ("source", "revision", "license"))
        texts = (markdown_text(text) or "not stated" for text in (name, *source))
        numbers = (
            f"{n:,}" for n in (account.kept, account.rows, account.replies.supervised_tokens)
        )
        lines.append(f"| {' | '.join([*texts, *numbers])} |")
    return "\n".join(lines)

"""What `draftset show` prints. As in the report, supervised text is green."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from rich.console import Console
from rich.text import Text

from draftset.cli.arguments import is_recipe, output_folder, stored_recipe
from draftset.cli.terminal import safe
from draftset.families.tokenizer import ChatTokenizer
from draftset.gates.last_rules import last_rules
from draftset.ledger.lookup import is_disowned, reason_to_reject
from draftset.model import tokenizer_of
from draftset.recipe.loading import load_recipe
from draftset.recipe.recipe import Recipe
from draftset.records import Attempt
from draftset.store.attempts import AttemptHead, unpack
from draftset.store.store import Store

_PROMPT_CHARS = 1000
_PROMPT_TOKENS = 150
# Two shades each, so that neighbouring tokens can be told apart.
_SHADES = {
    False: ("grey70 on grey15", "grey70 on grey23"),
    True: ("black on pale_green1", "black on dark_sea_green2"),
}


def print_replies(
    output: str, dataset: str | None, last: int, *, rejected: bool, tokens: bool
) -> None:
    store = Store(output_folder(output))
    store.require()
    recipe = load_recipe(Path(output)) if is_recipe(output) else store.read_note("recipe", Recipe)
    tokenizer = None
    if tokens:
        trusted = recipe if recipe and is_recipe(output) else stored_recipe(store, "For --tokens")
        tokenizer = tokenizer_of(trusted.model)
    console = Console(highlight=False)
    found = list(islice(_matching(store, recipe, dataset, rejected), last))
    for attempt, reason in reversed(found):
        console.rule(_heading(attempt, reason), align="left")
        for text in _token_view(attempt, tokenizer) if tokenizer else _field_view(attempt):
            console.print(text, soft_wrap=True)
    if not found:
        of = f" of {dataset!r}" if dataset else ""
        known = " A reply keeps the name that its dataset had when it was made." if dataset else ""
        console.print(safe(f"No {'rejected ' if rejected else ''}replies{of} are stored.{known}"))


def _matching(
    store: Store, recipe: Recipe | None, dataset: str | None, rejected: bool
) -> Iterator[tuple[Attempt, str]]:
    names = recipe.datasets if recipe else {}
    drops_cut = {n for n in names if recipe and recipe.gates_of(n).truncated is not None}
    answered: set[str] = set()
    disowned = store.disowned()

    def is_wanted(head: AttemptHead, name: str) -> bool:
        reason = reason_to_reject(head, name not in drops_cut)
        if head.key in answered or is_disowned(head, reason, disowned):
            return False
        answered.add(head.key)
        return bool(reason or not rejected) and dataset in (None, name)

    for packed in store.newest_first(is_wanted, last_rules(store)):
        yield unpack(packed), reason_to_reject(packed, packed.dataset not in drops_cut)


def _heading(attempt: Attempt, reason: str) -> Text:
    of = f"{attempt.dataset} [{attempt.variant}]" if attempt.variant else attempt.dataset
    reply = attempt.reply
    return Text.assemble(
        safe(f"{of} {attempt.sample_id} turn {attempt.turn}: ", "bold"),
        safe(f"rejected, {reason}", "red") if reason else safe("kept", "green"),
        f" ({len(reply.prompt_ids):,} + {len(reply.output_ids):,} tokens, {reply.finish_reason})",
    )


def _field_view(attempt: Attempt) -> Iterator[Text]:
    view, question = attempt.reply.view, attempt.call.messages[-1]
    prompt = question["content"]
    cut = f" [... {len(prompt) - _PROMPT_CHARS:,} more]" if len(prompt) > _PROMPT_CHARS else ""
    fields = [(question["role"], prompt[:_PROMPT_CHARS] + cut, "")]
    if attempt.reply.error:
        fields.append(("error", attempt.reply.error, "red"))
    elif attempt.call.thinking or view.reasoning:
        fields.append(("reasoning", view.reasoning or "(empty)", "italic green"))
    if view.content:
        fields.append(("answer", view.content, "green"))
    fields += [("call", f"{call.name}({call.arguments})", "green") for call in view.tool_calls]
    for label, text, style in fields:
        yield Text.assemble(safe(f"{label}: ", "dim"), safe(text, style))


def _token_view(attempt: Attempt, tokenizer: ChatTokenizer) -> Iterator[Text]:
    reply = attempt.reply
    if len(reply.prompt_ids) > _PROMPT_TOKENS:
        yield safe(f"[{len(reply.prompt_ids) - _PROMPT_TOKENS:,} earlier prompt tokens]", "dim")
    row = Text()
    for ids, supervised in ((reply.prompt_ids[-_PROMPT_TOKENS:], False), (reply.output_ids, True)):
        row.append("⟦" if supervised else "", "bold")  # for where there is no colour
        for position, piece in enumerate(tokenizer.pieces(ids)):
            row.append(safe(piece, _SHADES[supervised][position % 2]))
    yield row.append("⟧", "bold")

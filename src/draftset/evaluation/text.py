"""A result in words and tables, worded once for the terminal, the page and the UI."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import TypeAlias

from draftset.errors import DraftsetError
from draftset.evaluation.result import (
    Comparison,
    Difference,
    Figures,
    Result,
    ServerResult,
    Weakness,
)
from draftset.evaluation.slices import Dimension, Slice
from draftset.evaluation.statistics import Interval
from draftset.wording import counted

Grid: TypeAlias = list[list[str]]  # its first row is the headings

VERDICTS = (
    "A slice is better or worse only if chance is unlikely to explain it, given how many slices "
    "were tried. That takes about ten conversations, however large the difference."
)
_MOST_SLICES = 20  # of one dimension
_MOST_NAMED = 5
_MANY_LEFT_OUT = 0.1
_REASONS = {
    "loop": "looped",
    "failed": "failed",
    "one_token": "ended at the first token",
    "too_long": "had a prompt too long for the context",
    "template_error": "had a prompt that the chat template refused",
}


def letter(server: int) -> str:
    return chr(ord("A") + server) if server < 26 else f"#{server + 1}"


def headline(result: Result) -> str:
    first, *_ = result.servers
    if not result.comparisons:
        return f"The acceptance length is {pooled(first)}."
    sentences = []
    for place, each in enumerate(result.comparisons, 1):
        verdict = (
            "not clearly different from" if each.verdict == "unclear" else f"{each.verdict} than"
        )
        sentences.append(
            f"{letter(place)} is {verdict} A: its acceptance length is "
            f"{result.servers[place].acceptance_length:.2f} against {first.acceptance_length:.2f}."
        )
        for word in (word for word in ("worse", "better") if word != each.verdict):
            if found := [name.title for name, one in each.slices() if one.verdict == word]:
                more = f", and {len(found) - _MOST_NAMED} more" * (len(found) > _MOST_NAMED)
                sentences.append(f"It is {word} on {', '.join(found[:_MOST_NAMED])}{more}.")
    return " ".join(sentences)


def weakest_line(result: Result) -> str:
    if not (weak := result.servers[-1].weakest):
        return "No slice is clearly below the whole."
    whose = f" of {letter(len(result.servers) - 1)}" * bool(result.comparisons)
    return f"The weakest slice{whose} is {title(weak[0])}, at {weak[0].acceptance_length:.2f}."


def saved(result: Result) -> list[str]:
    return [f"Page: {result.page}"] if result.page else []


def failure(result: Result) -> DraftsetError | None:
    if not (gone := [each.url for each in result.servers if each.went_away]):
        return None
    return DraftsetError(
        f"{' and '.join(gone)} went away, and {counted(result.prompts_unsent, 'prompt')} could "
        "not be sent.\n  The figures are from the replies before that. Restart it, and "
        "evaluate again."
    )


def parts(result: Result) -> Iterator[str | Grid]:
    """Paragraphs and tables, with the weakest slices last."""
    yield from (f"{name}: {value}" for name, value in facts(result).items())
    yield from left_out(result)
    yield _servers(result)
    yield "Pooled is all tokens over all verify steps. ± is a 95% interval."
    slices = [each for group in shown(result).values() for each in group]
    if not result.comparisons:
        yield _one_server(result, slices)
    for place, comparison in enumerate(result.comparisons, 1):
        yield _two_servers(result, place, comparison, slices)
    yield from [VERDICTS] * bool(result.comparisons)
    yield from not_shown(result)
    for place, server in enumerate(result.servers):
        whose = f" of {letter(place)}" * bool(result.comparisons)
        if not server.weakest:
            yield f"No slice{whose} with five conversations or more is 1% below the whole."
            continue
        yield [
            [f"Weakest slices{whose}", "Pooled", "Share of the release"],
            *([title(each), pooled(each), share(each)] for each in server.weakest),
        ]


def facts(result: Result) -> dict[str, str]:
    lines = {
        letter(place): f"{each.url}{f', with {each.draft}' * bool(each.draft)}"
        for place, each in enumerate(result.servers)
    }
    lines["Model"] = result.model
    if result.release:
        lines["Release"] = result.release
    kind = "validation conversation" if result.prompts == "validation" else "conversation"
    for name, each in result.sources.items():
        line = f"{each.conversations:,} of {counted(each.available, kind)}"
        if each.temperatures:
            line += f", at temperature {' and '.join(f'{one:g}' for one in each.temperatures)}"
        if each.skipped:
            line += f"; rows skipped: {', '.join(f'{r} {n:,}' for r, n in each.skipped.items())}"
        lines[f"Dataset {name}"] = line
    return lines


def left_out(result: Result) -> list[str]:
    """What the figures lack."""
    sent, lines = result.requests_sent, []
    if result.prompts_unsent:
        lines.append(f"It ended early, with {counted(result.prompts_unsent, 'prompt')} to go.")
    if lost := sent - result.servers[0].requests:
        lines.append(
            f"Left out of the figures: {lost:,} of {counted(sent, 'request')}."
            + " A request counts only if every server's reply is sound." * bool(result.comparisons)
            + " That is enough to bias them." * (lost > _MANY_LEFT_OUT * sent)
        )
    first, *others = result.servers
    if others and all(_troubles(each, "") == _troubles(first, "") for each in others):
        return lines + _troubles(first, "each server")  # as greedy decoding gives
    for place, server in enumerate(result.servers):
        lines += _troubles(server, letter(place))
    return lines


def shown(result: Result) -> dict[Dimension, list[Slice]]:
    """Not a slice that is the whole again, and of very many only the largest."""
    server, groups = result.servers[0], defaultdict[Dimension, list[Slice]](list)
    for each, figures in server.slices():
        if each.dimension == "datasets" or figures.requests < server.requests:
            groups[each.dimension].append(each)
    for group in groups.values():
        largest = sorted(group, key=lambda each: -server.of(each).conversations)[:_MOST_SLICES]
        group[:] = [each for each in group if each in largest]
    return dict(groups)


def not_shown(result: Result) -> list[str]:
    server, drawn = result.servers[0], shown(result)
    others = [each for each, _ in server.slices() if each not in drawn.get(each.dimension, ())]
    whole = [each.title for each in others if server.of(each).requests == server.requests]
    lines = [f"Every request has {'; '.join(whole)}."] if whole else []
    if small := len(others) - len(whole):
        lines.append(f"The JSON also has {counted(small, 'smaller slice')}.")
    return lines


def title(weakness: Weakness) -> str:
    return Slice(weakness.dimension, weakness.name).title


def pooled(figures: Figures | Weakness) -> str:
    return f"{figures.acceptance_length:.2f}{_margin(figures.acceptance_length, figures.interval)}"


def per_request(figures: Figures) -> str:
    return (
        f"{figures.mean_per_request:.2f}{_margin(figures.mean_per_request, figures.mean_interval)}"
    )


def difference(each: Difference) -> str:
    return f"{each.difference:+.2f}{_margin(each.difference, each.interval)}"


def share(weakness: Weakness) -> str:
    return "unknown" if weakness.share_of_release is None else f"{weakness.share_of_release:.1%}"


def speed(tokens_per_second: float | None) -> str:
    return f"{tokens_per_second:,.{int(tokens_per_second < 100)}f}" if tokens_per_second else "-"


def _margin(value: float, interval: Interval | None) -> str:
    """An interval is symmetric, but for where it stops at 1."""
    return f" ±{interval[1] - value:.2f}" if interval else ""


def _troubles(server: ServerResult, name: str) -> list[str]:
    lines = [f"On {name}, {_reasons(server.left_out)}."] if server.left_out else []
    lines += [f"  {count:,} of them: {error}" for error, count in server.errors.items()]
    if server.cut:
        cut = counted(server.cut, "reply")
        lines.append(f"On {name}, `max_tokens` cut {cut}. A cut reply counts.")
    return lines


def _reasons(counts: Mapping[str, int]) -> str:
    """In a fixed order, not that in which the replies happened to come."""
    return ", ".join(f"{counts[e]:,} {words}" for e, words in _REASONS.items() if e in counts)


def _servers(result: Result) -> Grid:
    return [
        ["Server", "Requests", "Pooled", "Per request", "Tokens/s, one at a time"],
        *(
            [
                letter(place),
                f"{e.requests:,}",
                pooled(e),
                per_request(e),
                speed(e.tokens_per_second),
            ]
            for place, e in enumerate(result.servers)
        ),
    ]


def _one_server(result: Result, slices: list[Slice]) -> Grid:
    rows = {each.title: result.servers[0].of(each) for each in slices}
    return [
        ["Slice", "Requests", "Pooled", "Per request"],
        *([name, f"{e.requests:,}", pooled(e), per_request(e)] for name, e in rows.items()),
    ]


def _two_servers(result: Result, place: int, comparison: Comparison, slices: list[Slice]) -> Grid:
    first, other, name = result.servers[0], result.servers[place], letter(place)

    def row(title: str, a: Figures, b: Figures, gap: Difference) -> list[str]:
        return [title, f"{a.requests:,}", pooled(a), pooled(b), difference(gap), gap.verdict]

    return [
        ["Slice", "Requests", "A", name, f"{name} - A", f"{name} is"],
        row("all", first, other, comparison),
        *(row(e.title, first.of(e), other.of(e), comparison.of(e)) for e in slices),
    ]

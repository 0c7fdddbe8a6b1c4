"""Dividing the recipe's `token_budget` among its datasets."""

from collections.abc import Mapping

from draftset.recipe.dataset import DatasetSettings

_ROUNDING = 0.0101  # so that 33%, 33% and 33% are thirds


def budgets_of(total: int | None, datasets: Mapping[str, DatasetSettings]) -> dict[str, int]:
    """In supervised tokens, of the datasets that have one. Those with neither a `share` nor a
    budget of their own get equal parts of what the others leave."""
    claims: dict[str, float] = {}
    for name, dataset in datasets.items():
        if dataset.share is not None:
            claims[name] = _tokens_for(name, dataset.share, dataset.token_budget, total)
        elif dataset.token_budget:
            claims[name] = dataset.token_budget
    if total and datasets:
        claimed = sum(claims.values()) / total
        rest = [name for name in datasets if name not in claims]
        parts = ", ".join(f"{name} {_percent(tokens / total)}" for name, tokens in claims.items())
        opening = f"the shares of `token_budget` add up to {_percent(claimed)} ({parts})"
        if rest and round(claimed, 9) >= 1:
            raise ValueError(f"{opening}, which leaves nothing for {', '.join(rest)}. Lower them")
        if not rest and abs(claimed - 1) > _ROUNDING:
            raise ValueError(
                f"{opening}. Make them add up to 100%, or leave out one dataset's `share` to give "
                "it the rest"
            )
        if rest:
            claims |= dict.fromkeys(rest, total * (1 - claimed) / len(rest))
        else:
            claims = {n: datasets[n].token_budget or each / claimed for n, each in claims.items()}
    return {name: max(1, round(claims[name])) for name in datasets if name in claims}


def _tokens_for(name: str, share: float, own_budget: int | None, total: int | None) -> float:
    if own_budget:
        raise ValueError(f"{name} has both a `share` and a `token_budget`. Remove one of them")
    if not total:
        raise ValueError(
            f"{name} has a `share`, and there is nothing to share out. Add a line such as "
            "`token_budget: 400M` at the top level of the recipe"
        )
    if not share:
        raise ValueError(
            f"{name} has a `share` of 0. Raise it, or remove the dataset: its replies stay stored"
        )
    return share * total


def _percent(share: float) -> str:
    return f"{round(share * 100, 2):g}%"

"""Probing a server by its URL alone, with no recipe to say what it should be."""

from pathlib import Path

from draftset.access import api_key_in
from draftset.errors import InputError
from draftset.families.family import Family
from draftset.families.table import FAMILIES, PLAIN, family_named, family_of_name
from draftset.families.tokenizer import ChatTokenizer
from draftset.recipe.model import SamplingSettings
from draftset.recipe.sampling import Sampling
from draftset.recipe.server import ServerSettings
from draftset.servers.checkup import Checkup, Expected
from draftset.servers.connection import Connection
from draftset.servers.info import read_info
from draftset.servers.probes import check_server


async def probe_url(
    url: str, family_name: str, model: str, api_key_env: str, trust_remote_code: bool = False
) -> Checkup:
    api_key = api_key_in(api_key_env)
    tokenizer = ChatTokenizer(model, family_name, trust_remote_code) if model else None
    if tokenizer:
        family = tokenizer.family
    else:
        family = family_named(family_name) if family_name else await _guess_family(url, api_key)
    expected = Expected(
        family=family,
        sampling=Sampling.resolve(SamplingSettings(), family),
        needs_tools=True,
        model_names=[model] if model else [],
        tokenizer=tokenizer,
        settings=ServerSettings(api_key_env=api_key_env),
    )
    return await check_server(url, api_key, expected)


async def _guess_family(url: str, api_key: str) -> Family:
    async with Connection(url, api_key) as connection:
        info = await read_info(connection)
    names = [Path(name).name for name in (*info.models, info.model_path) if name]
    if not names:
        return PLAIN  # it is down or refuses us, which the health probe will say
    by_parser = (
        f for f in FAMILIES.values() if f.reasoning_parser == (info.reasoning_parser or None)
    )
    if family := next(filter(None, map(family_of_name, names)), None) or next(by_parser, None):
        return family
    raise InputError(
        f"{url} serves {names[0]}, whose name does not tell its family.\n"
        f"  Pass --model, or --family with one of {', '.join(FAMILIES)}."
    )

"""Run the scripted server. Each setting is a flag, whose value is JSON or a plain string."""

import argparse
import asyncio
import contextlib
import dataclasses
import json
import os

from tests.rig.scripted.engine import Engine
from tests.rig.scripted.server import Server
from tests.rig.scripted.settings import Rule, Settings

NAMES = [field.name for field in dataclasses.fields(Settings)]


def json_or_text(value):
    try:
        return json.loads(value)
    except ValueError:
        return value


def parse(flags):
    parser = argparse.ArgumentParser("python -m tests.rig.scripted", description=__doc__)
    parser.add_argument("--port", type=int, required=True)
    parser.add_argument("--control-port", type=int, help="keeps /control/ open in an outage")
    parser.add_argument("--owner", type=int, help="exit once this process is no longer the parent")
    parser.add_argument("--rule", type=json.loads, action="append", default=[], metavar="JSON")
    for name in NAMES:
        parser.add_argument(
            f"--{name.replace('_', '-')}", type=json_or_text, default=argparse.SUPPRESS
        )
    return parser.parse_args(flags)


async def serve(options):
    engine = Engine(Settings(**{k: v for k, v in vars(options).items() if k in NAMES}))
    engine.rules += [Rule(**fields) for fields in options.rule]
    server = Server(engine, options.port)
    await server.listen()
    if options.control_port:
        await server.listen_for_control(options.control_port)
    while options.owner in (None, os.getppid()):
        await asyncio.sleep(1)


def main(flags=None):
    with contextlib.suppress(KeyboardInterrupt):
        asyncio.run(serve(parse(flags)))


if __name__ == "__main__":
    main()

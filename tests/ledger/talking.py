"""Source conversations in a few words, and a release's rows as text."""

from itertools import groupby


def user(text):
    return {"role": "user", "content": text}


def answer(text):
    return {"role": "assistant", "content": text}


def exchange(**results):
    """An answer that calls these tools at once, and their results."""
    calls = [
        {"id": f"id-{result}", "type": "function", "function": {"name": name, "arguments": "{}"}}
        for name, result in results.items()
    ]
    outputs = [{"role": "tool", "tool_call_id": f"id-{r}", "content": r} for r in results.values()]
    return [answer("") | {"tool_calls": calls}, *outputs]


def row(*messages, tools=()):
    parameters = {"type": "object", "properties": {}}
    functions = [
        {"name": name, "description": "A tool", "parameters": parameters} for name in tools
    ]
    declared = [{"type": "function", "function": function} for function in functions]
    return {"messages": messages, "tools": declared}


def spans(row):
    """[(is supervised, ids), ...]"""
    pairs = zip(row["loss_mask"], row["input_ids"], strict=True)
    return [(bool(on), [i for _, i in run]) for on, run in groupby(pairs, lambda pair: pair[0])]


def supervised(row):
    return [ids for on, ids in spans(row) if on]


async def run(project):
    """The release's rows, by dataset and turn."""
    assert await project.generate() == {}
    project.publish()
    return sorted(project.rows(), key=lambda row: (row["dataset"], row["turn"]))


def text_of(project, ids):
    return project.model.tokenizer.decode(ids)

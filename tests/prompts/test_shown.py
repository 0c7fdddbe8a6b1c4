import xxhash

from tests.prompts.rows import TOOLS, call, convert, say


def loop(call_id="a", city="Oslo", result="wet", last="Yes.", name="weather"):
    asked = say(
        "assistant", "", reasoning_content="Hm.", tool_calls=[call(call_id, name, city=city)]
    )
    result = say("tool", result, tool_call_id=call_id)
    return {"messages": [say("user", "Rain?"), asked, result, say("assistant", last)]}


def digests(row):
    return convert(row).digest, convert(row, history="recorded").digest


def test_the_digest_never_changes():
    """Stored replies are found by it. If this fails, every user pays for their replies again."""
    assert convert({"prompt": "Hi"}).digest == "400b8afaaa2cc19fb4595263d1b197b1"
    tools = (
        '[{"function":{"description":"Today\'s weather.","name":"weather","parameters":'
        '{"properties":{"city":{"type":"string"}},"type":"object"}},"type":"function"}]'
    )
    answer = '["assistant","","Hm.",[["weather",{"city":"Oslo"}]]],'
    texts = [f'[{tools},[["user","Rain?"],{a}["tool","weather","wet"]]]' for a in ("", answer)]
    expected = tuple(xxhash.xxh3_128_hexdigest(text.encode()) for text in texts)
    assert digests(loop() | {"tools": TOOLS}) == expected


def test_a_single_turn_has_one_digest_in_any_shape_and_with_any_answer():
    rows = [
        {"prompt": "Hi"},
        {"id": 7, "instruction": "Hi", "input": "", "output": "Hello"},
        {"conversations": [{"from": "human", "value": "Hi"}, {"from": "gpt", "value": "Hey"}]},
        {"messages": [say("system", ""), say("user", [{"type": "text", "text": "Hi"}])]},
    ]
    assert len({digest for row in rows for digest in digests(row)}) == 1


def test_a_request_in_two_messages_has_no_digest_of_two_turns_or_of_its_first_half():
    split = {"messages": [say("user", "Hi"), say("user", "Why?"), say("assistant", "So.")]}
    regenerated, recorded = digests(split)
    assert regenerated == convert({"prompt": "Hi\n\nWhy?"}).digest
    assert regenerated != recorded == convert({"turns": ["Hi", "Why?"]}).digest


def test_an_opening_answer_counts_under_either_history_unless_it_is_empty():
    def opened_by(text):
        return digests({"messages": [say("assistant", text), say("user", "Hi")]})

    assert len({*opened_by("Welcome."), *opened_by("Ahoy."), opened_by("")[0]}) == 3
    assert opened_by("")[0] == convert({"prompt": "Hi"}).digest


def test_call_ids_and_the_last_answer_never_count():
    assert digests(loop()) == digests(loop(call_id="b", last="No."))


def test_an_earlier_answer_counts_only_as_recorded_history():
    (regenerated, recorded), other = digests(loop()), digests(loop(city="Bergen"))
    assert regenerated == other[0] and recorded != other[1]


def test_results_their_tools_the_declarations_and_the_system_prompt_count():
    rows = [loop(), loop(result="dry"), loop(name="clock"), loop() | {"tools": TOOLS}]
    rows.append(loop() | {"system": "Be brief."})
    assert len({convert(row).digest for row in rows}) == len(rows)

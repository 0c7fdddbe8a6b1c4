"""The names that sources give to the same thing. Of several, the first counts."""

import re


def _table(**spellings: str) -> dict[str, tuple[str, ...]]:
    return {meaning: tuple(names.split()) for meaning, names in spellings.items()}


def _meanings(**spellings: str) -> dict[str, str]:
    return {name: meaning for meaning, names in spellings.items() for name in names.split()}


COLUMNS = _table(
    messages="messages conversations conversation trajectory turns",
    chat="chat",
    request="body responses_create_params",
    prompt="prompt instruction question problem query input",
    text="text",
    # These mean other things too, so they count only where none of the above is there.
    other_messages="contents",
    other_request="request params",
    answer="response output completion answer solution",
    system="system system_prompt system_message system_instruction system_instructions"
    " systeminstruction systemprompt sys_prompt custom_instructions",
    tools="tools functions function",
    other_tools="available_tools tool_definitions tool_schemas tool_list function_list apis"
    " function_declarations functiondeclarations xml_tools python_tools tool tools_json",
    # Objects that may hold the tools or the system prompt.
    holder="chat_template_kwargs metadata meta extra_info extra config",
    id="sample_id id custom_id uuid prompt_id question_id task_id instance_id",
    media="image images image_url video videos audio audios",
    options="choices options answer_choices answer_options endings",
    passage="context contexts passage passages paragraph paragraphs body article document documents"
    " background premise dialogue table schema sql_context starter_code reading_passage ctx",
    passage_or_answer="text story content inputs instructions input_text",
    speaker="role from speaker sender author",
    parent="parent_id parent parent_message_id reply_to",
)
# An option in a column of its own: A, option_b, choice3, opc, ending0, mc_answer1.
OPTION_COLUMN = re.compile(
    r"[a-j]|(op|opt|option|choice|ending|answer)_?[a-j\d]|(ans|mc_answer)_?\d"
)

ROLES = _meanings(
    system="system developer",
    user="user human prompter customer",
    assistant="assistant gpt ai chatgpt bing bard model bot agent",
    reasoning="reasoning",
    call="function_call tool_call tool_use",
    tool="tool function observation ipython function_response function_call_output"
    " function_result tool_response tool_result tool_output",
)
# The keys of an object that holds a question and its answer.
EXCHANGE_KEYS = _meanings(
    system="system",
    user="user human prompt question query instruction input",
    assistant="assistant gpt ai bot model response answer output completion",
)
PARTS = _meanings(
    text="text input_text output_text summary_text reasoning_text",
    reasoning="reasoning thinking",
    opaque="redacted_thinking",
    call="tool_call tool_use functionCall function_call",
    result="tool_result functionResponse function_response",
    media="inlineData inline_data",
)
MESSAGE_TEXT = ("content", "value", "text", "system_prompt", "output", "parts")
PARAMETERS = (
    "parameters",
    "input_schema",
    "inputSchema",
    "parametersJsonSchema",
    "parameter_definitions",
    "args_schema",
    "arguments",
)
ARGUMENTS = ("arguments", "parameters", "input", "args")


def column_name(written: object) -> str:
    return re.sub(r"[\s-]+", "_", str(written).strip().lower())

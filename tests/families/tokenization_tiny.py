"""A repository's own tokenizer, with the habits of Kimi's that catch people out.

It is slow-tokenizer code around tiktoken. Any keyword to `encode` or `decode` takes another path,
its template defaults are the opposite of transformers', and it writes the tools in Python.
"""

import tiktoken
from transformers import PreTrainedTokenizer


class TinyTikTokenizer(PreTrainedTokenizer):
    def __init__(self, added_tokens_decoder, shift=0, swallows="", **options):
        self.slow_calls = 0
        self._swallows = swallows
        self._control = {str(token): int(n) + shift for n, token in added_tokens_decoder.items()}
        self._encoding = tiktoken.Encoding(
            "tiny",
            pat_str=r"\s+|\S+",
            mergeable_ranks={bytes([byte]): byte for byte in range(256)},
            special_tokens=self._control,
        )
        shifted = {int(n) + shift: token for n, token in added_tokens_decoder.items()}
        super().__init__(added_tokens_decoder=shifted, **options)

    @property
    def vocab_size(self):
        return self._encoding.n_vocab

    def get_vocab(self):
        return {chr(byte): byte for byte in range(256)} | self._control

    def _convert_token_to_id(self, token):
        return self.get_vocab().get(token)

    def _convert_id_to_token(self, index):
        return self._encoding.decode([index])

    def encode(self, text, allow_special_tokens=True, **options):
        self.slow_calls += bool(options)
        allowed = "all" if allow_special_tokens else set()
        return self._encoding.encode(text, allowed_special=allowed, disallowed_special=())

    def decode(self, token_ids, **options):
        self.slow_calls += bool(options)
        assert all(type(token) is int for token in token_ids)
        return self._encoding.decode(token_ids).replace(self._swallows, "")

    def apply_chat_template(
        self,
        conversation,
        tools=None,
        tokenize=False,
        add_generation_prompt=True,
        thinking=True,
        **options,
    ):
        typescript = "".join(
            f"type {tool['function']['name']} = () => any;" for tool in tools or ()
        )
        return super().apply_chat_template(
            conversation,
            tools=tools,
            tokenize=tokenize,
            add_generation_prompt=add_generation_prompt,
            thinking=thinking,
            typescript=typescript,
            **options,
        )

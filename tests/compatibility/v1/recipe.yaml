model:
  id: example/tiny-kimi
  version: '1'
  tokenizer: ./tokenizer
output:
  path: out
  validation: 30%
sampling:
  max_tokens: 200
gates:
  empty_reasoning: 100%
datasets:
  chat:
    source: chat.jsonl
    samples: 2
  tools:
    source: tools.jsonl
  traces:
    source: traces.jsonl
    history: recorded
    max_turns: 2
    sampling:
      thinking: false
      temperature: 0.3
  late:
    source: late.jsonl

model:
  id: example/tiny-kimi
  version: '1'
  tokenizer: ./tokenizer
output:
  path: out
  validation: 30%
  keep_releases: 1
sampling:
  max_tokens: 1000
gates:
  empty_reasoning: 100%
datasets:
  chat:
    source: chat.jsonl
    variants:
    - share: 20%
    - share: 25%
      sampling:
        thinking: false
    - share: 55%
      instruction: Reply in German.
      name: german
  code:
    source: code.jsonl
    token_budget: 100
  traffic:
    source: logs
    replies: recorded
    keep_rotated: true
  late:
    source: late.jsonl

# One budget, shared by three generated datasets and a server's own log. docs/mix.md explains it.
# Change the server, the log and the output. The pilot tells whether each source is large enough:
#
#   draftset run examples/mix.yaml --pilot 100

model:
  id: Qwen/Qwen3-8B

server:
  urls: [http://gpu-box.example:30000]

sampling: {max_tokens: 16384}

token_budget: 100M              # supervised tokens in the whole release

datasets:
  code:
    source: ise-uiuc/Magicoder-Evol-Instruct-110K
    share: 40%
  maths:
    source: openai/gsm8k
    config: main
    split: train
    share: 10%
    samples: 2                  # a small source goes twice as far
  traffic:
    source: /var/log/sglang/
    replies: recorded           # these cost no GPU time
    share: 20%
  chat:                         # with no share, it gets the remaining 30%
    source: HuggingFaceH4/ultrachat_200k
    split: train_sft
    max_turns: 3
    variants:                   # these are shares of its conversations
      - {share: 50%}
      - {share: 50%, sampling: {thinking: false}}

output:
  path: out

# A real reasoning model on a laptop: 1.5 GB of weights, on the GPU if there is one.
# Untested with these weights. The qwen3 family is tested on its real chat template.
model:
  id: Qwen/Qwen3-0.6B
sampling: {thinking: true, max_tokens: 1024}
datasets:
  maths: prompts/maths.jsonl
  code: prompts/code.jsonl
  chat:
    source: prompts/chat.jsonl
    sampling: {thinking: false}
output:
  path: ../out/qwen3-laptop

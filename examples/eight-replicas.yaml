# A model that fits one GPU, on a box with eight: one server on each GPU.
# docs/servers.md says how GPUs and ports are shared out. Untested with these weights.
#
#   draftset run examples/eight-replicas.yaml --dry-run

model:
  id: Qwen/Qwen3-8B

server:
  ssh: gpu-box.example          # leave out to launch here; a list gives eight on each host
  python: ~/ml-env/bin/python   # has SGLang
  replicas: 8
  gpus: 1                       # for a larger model, try four replicas of two
  args: --mem-fraction-static 0.85

sampling: {thinking: true, max_tokens: 8192}

datasets:
  maths: prompts/maths.jsonl
  code: prompts/code.jsonl
  chat: prompts/chat.jsonl

output:
  path: ../out/eight-replicas

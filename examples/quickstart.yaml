# Three small datasets, answered by a 135M model on this machine's CPU. `make demo` runs it.
model:
  id: HuggingFaceTB/SmolLM2-135M-Instruct
# With no `server`, the embedded engine runs the model.
sampling: {temperature: 0.7, max_tokens: 64}
datasets:
  chat: prompts/chat.jsonl
  maths: prompts/maths.jsonl
  code: prompts/code.jsonl
output:
  path: ../out/quickstart

# yaml-language-server: $schema=recipe.schema.json
# As it stands this runs a small model on this machine, which needs torch.

model:
  id: HuggingFaceTB/SmolLM2-135M-Instruct   # a Hub id or a folder; its tokenizer is loaded here
  # version: int4-2026-02                   # your label: change it when the weights change
  # trust_remote_code: true                 # Kimi's tokenizer needs this

# For real work, attach to SGLang ...
# server:
#   urls: [http://gpu-box.example:30000]
#   api_key_env: SGLANG_API_KEY
#
# ... or have it launched for the run. The parser flags are added for you.
# server:
#   ssh: gpu-box.example                    # leave this out to launch here
#   python: ~/ml-env/bin/python
#   model_path: /shared/kimi-k2.5-int4
#   args: --tp-size 8 --mem-fraction-static 0.85

sampling:                                   # what is left out comes from the model's maker
  max_tokens: 48                            # a reasoning model wants 16384 or more

datasets:                                   # files, folders, globs, s3:// URLs or Hub ids
  questions: prompts/questions.csv
  chats:
    source: prompts/chats.jsonl
    # limit: 10000                          # a seeded sample; raising it keeps what is stored
    # sampling: {thinking: false}           # a dataset can override sampling and gates

gates:
  shrink: 20%                               # a dataset fails if it loses more than this share
  # empty_reasoning: 1%                     # or above this share of bad replies

output:
  path: out                                 # a folder or an s3:// URL
  # exports: [{format: speculators, draft_vocab: 32000}]

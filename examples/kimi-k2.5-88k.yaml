# 88,000 prompts for a Kimi-K2.5 draft: tools, code, maths, chat and long agent traces.
# Change the server and the output, then try a little of each dataset first:
#
#   draftset run examples/kimi-k2.5-88k.yaml --pilot 50
#
# No dataset here is gated. The first run downloads each one's split into the Hub's cache;
# OpenCodeInstruct alone is about 7 GB. Check the licences against your own use.

model:
  id: moonshotai/Kimi-K2.5
  version: int4-2026-02         # your label: change it when the weights change
  trust_remote_code: true       # Kimi's tokenizer is Python code in its repository

server:
  ssh: gpu-box.example
  python: ~/ml-env/bin/python
  model_path: /shared/kimi-k2.5-int4
  args: --tp-size 8 --mem-fraction-static 0.85
  api_key_env: SGLANG_API_KEY

sampling: {thinking: true, temperature: 1.0, top_p: 0.95, max_tokens: 16384}

datasets:
  B1_glaive:                    # tool calls, with recorded results
    source: glaiveai/glaive-function-calling-v2
    license: apache-2.0
    limit: 12000
  B2_opencodeinstruct:          # Python tasks
    source: nvidia/OpenCodeInstruct
    config: train
    license: cc-by-4.0
    limit: 14000
  B3_magicoder:                 # coding instructions
    source: ise-uiuc/Magicoder-Evol-Instruct-110K
    license: apache-2.0
    limit: 10000
  B4_magicoder_oss:             # problems in several programming languages
    source: ise-uiuc/Magicoder-OSS-Instruct-75K
    license: mit
    limit: 7000
  B5_hermes:                    # parallel tool calls
    source: NousResearch/hermes-function-calling-v1
    config: func_calling
    license: apache-2.0
    limit: 1000
  B6_gsm8k:                     # maths word problems
    source: openai/gsm8k
    config: main
    split: train
    license: mit
    limit: 7000
  B7_perfectblend:              # a blend of maths, chat, code and instructions
    source: mlabonne/open-perfectblend
    license: apache-2.0
    limit: 20000
    max_turns: 3
  B8_ultrachat:                 # multi-turn chat
    source: HuggingFaceH4/ultrachat_200k
    split: train_sft
    license: mit
    limit: 12000
    max_turns: 3
  B9_swe_agent:                 # long agent traces
    source: nebius/SWE-agent-trajectories
    license: cc-by-4.0
    limit: 3000
    history: recorded
    max_turns: 4
  B10_deepswe:                  # long agent traces
    source: SWE-Factory/DeepSWE-Agent-Kimi-K2-Trajectories-2.8K
    license: mit
    limit: 2000
    history: recorded
    max_turns: 4

# List the sets that you will measure the draft on, and their near copies are left out.
# decontaminate: [evals/mt_bench.jsonl, evals/gsm8k_test.jsonl]

gates: {empty_reasoning: 1%}

output:
  path: s3://drafts/kimi-k2.5-88k
  exports: [{format: speculators, draft_vocab: 32000}]

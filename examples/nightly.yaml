# Every night on a shared GPU box, into S3. docs/operations.md goes through the set-up.
#
#   draftset serve examples/nightly.yaml

model:
  id: moonshotai/Kimi-K2.5
  version: int4-2026-02         # your label: change it when the weights change
  trust_remote_code: true

server:                         # started for each run, and stopped after it
  block: gpu-box                # a Draftset Server block with the API key; keys here win over it
  ssh: gpu-box.example
  python: ~/ml-env/bin/python
  model_path: /shared/kimi-k2.5-int4
  args: --tp-size 8 --mem-fraction-static 0.85

sampling: {thinking: true, temperature: 1.0, top_p: 0.95, max_tokens: 16384}

datasets:
  traffic: s3://drafts/prompts/*.jsonl   # files that came during the day are picked up
  tools: {source: glaiveai/glaive-function-calling-v2, limit: 10000}
  code: {source: ise-uiuc/Magicoder-Evol-Instruct-110K, limit: 10000}

refresh: 10%                    # the oldest tenth is generated again each night

gates: {shrink: 20%}            # a dataset that loses more than a fifth fails the run

schedule:
  cron: 0 22 * * *
  timezone: Europe/Berlin
  deadline: "07:30"             # saves its work and frees the GPUs; the next night goes on
  daytime: {start: "08:00", end: "20:00", concurrency: 16}   # for runs started by hand

output:
  block: drafts                 # a Draftset Storage block with the endpoint and the keys
  path: s3://drafts/kimi-k2.5
  keep_releases: 7
  drop_unused: true             # replies that neither this recipe nor those releases use

notify: slack-webhook/gpu-alerts

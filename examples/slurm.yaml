# Four replicas of Kimi-K2.5 as Slurm jobs, each on two nodes of eight GPUs. Run it on a login
# node, or add `ssh: login.example` to `server`. Read the job script first:
#
#   draftset run examples/slurm.yaml --dry-run

model:
  id: moonshotai/Kimi-K2.5
  version: int4-2026-02         # your label: change it when the weights change
  trust_remote_code: true

server:
  python: ~/ml-env/bin/python   # as the nodes see it
  model_path: /shared/kimi-k2.5-int4
  args: --mem-fraction-static 0.85
  replicas: 4
  gpus: 8                       # on each node, so --tp-size 16 is added
  slurm:
    partition: gpu
    time: 4h                    # a job gets a successor before this is up
    nodes: 2
    options: --exclusive --mem=0
    setup:
      - module load cuda
      - export NCCL_SOCKET_IFNAME=ib0

sampling: {max_tokens: 16384}

datasets:
  blend:
    source: mlabonne/open-perfectblend
    license: apache-2.0
    limit: 500000
    max_turns: 3

output: /shared/drafts/kimi-k2.5

# Kimi-K2.5 as a standing service on one box with eight GPUs, for SGLang 0.5.9 or 1.0.
# It listens on loopback, and runs reach it through a tunnel. Add `datasets` to run this recipe.
#
#   draftset server unit infra/kimi-k2.5.yaml > infra/sglang-kimi-k2.5.service
model:
  id: moonshotai/Kimi-K2.5
  family: kimi_k2
  trust_remote_code: true
server:
  ssh: gpu-box.example
  unit: sglang-kimi-k2.5
  python: /opt/sglang/bin/python
  model_path: /shared/kimi-k2.5-int4
  args: --tp-size 8 --mem-fraction-static 0.85 --disable-custom-all-reduce

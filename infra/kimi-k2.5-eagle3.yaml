# Kimi-K2.5 with an EAGLE-3 draft, FlashInfer all-reduce fusion and the hierarchical cache.
# It needs SGLang 1.0: in 0.5.9 this model cannot hand its hidden states to a draft.
# With a draft, SGLang runs only 48 requests at once unless --max-running-requests says otherwise.
#
#   draftset server unit infra/kimi-k2.5-eagle3.yaml > infra/sglang-kimi-k2.5-eagle3.service
model:
  id: moonshotai/Kimi-K2.5
  family: kimi_k2
  trust_remote_code: true
server:
  ssh: gpu-box.example
  unit: sglang-kimi-k2.5-eagle3
  python: /opt/sglang/bin/python
  model_path: /shared/kimi-k2.5-int4
  args: >-
    --tp-size 8 --mem-fraction-static 0.85 --disable-custom-all-reduce
    --speculative-algorithm EAGLE3
    --speculative-draft-model-path /shared/kimi-k2.5-eagle3
    --speculative-num-steps 3 --speculative-eagle-topk 1 --speculative-num-draft-tokens 4
    --max-running-requests 256
    --flashinfer-allreduce-fusion-backend auto
    --enable-hierarchical-cache

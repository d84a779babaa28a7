# A mixture of experts in BF16 on eight B200 GPUs, as `flashinfer_trtllm` needs Blackwell. Two SGLang servers take
# turns with an FSDP2 trainer. The back end computes from blocked experts, so each update ends with finalize.
# It passes `baton check` and `baton plan`, and SGLang 1.0.1 parses its options. It has NOT been run.
# Give engine.python if SGLang has an environment of its own, and replace the prompts and the reward with yours.
run_dir: ../runs/qwen3-30b-a3b-sglang

model:
  path: Qwen/Qwen3-30B-A3B
  dtype: bfloat16

data:
  path: ../examples/smollm2/prompts.jsonl

reward:
  function: ../examples/smollm2/rewards.py:score

rollout:
  prompts: 32
  samples_per_prompt: 8
  max_new_tokens: 4096

schedule:
  steps: 200
  checkpoint_every: 20

cluster:
  devices: 8
  memory: 140GiB
  offload: always
  startup_timeout: 30m

trainer:
  sharding: fsdp2
  activation_checkpointing: true
  learning_rate: 1e-6

engine:
  kind: sglang
  # Whole experts on each rank: this back end's kernels want a width that is a multiple of 128, as 768 is.
  parallel: {tp: 4, ep: 4}
  options:
    moe_runner_backend: flashinfer_trtllm

update:
  timeout: 5m

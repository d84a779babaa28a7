# A dense model on eight GPUs of 80 GB: four vLLM servers of two GPUs each take turns with an FSDP2 trainer.
# It passes `baton check` and `baton plan`, and has NOT been run.
# Give engine.python if vLLM has an environment of its own, and replace the prompts and the reward with yours.
run_dir: ../runs/qwen3-8b-vllm

model:
  path: Qwen/Qwen3-8B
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
  memory: 64GiB
  offload: always
  startup_timeout: 30m

trainer:
  sharding: fsdp2
  activation_checkpointing: true
  learning_rate: 1e-6

engine:
  kind: vllm
  parallel: {tp: 2}

update:
  timeout: 5m

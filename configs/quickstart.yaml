# A tiny mixture-of-experts model learns, from random weights, to sort four digits. Nothing is downloaded.
run_dir: ../runs/quickstart
seed: 0

model:
  path: quickstart/model
  dtype: bfloat16

data:
  path: quickstart/prompts.jsonl
  prompt_key: prompt
  label_key: label

reward:
  function: quickstart/rewards.py:score

rollout:
  prompts: 16
  samples_per_prompt: 8
  max_new_tokens: 4
  temperature: 1.0

schedule:
  steps: 300

cluster:
  offload: always

trainer:
  learning_rate: 3e-4
  beta1: 0.5

engine:
  moe_layout: prefer_blocked

# For `baton serve`. TRL's GRPOTrainer learns the quickstart's task, and train.py reads it from this file.
run_dir: ../../runs/trl

model:
  path: ../../configs/quickstart/model

data:
  path: ../../configs/quickstart/prompts.jsonl

rollout:
  prompts: 16
  samples_per_prompt: 8
  max_new_tokens: 4

schedule:
  steps: 300

trainer:
  command: [python, train.py]

# yaml-language-server: $schema=job.schema.json
#
# A tiny model learns to sort four digits. It needs no GPU and no download.
#
#   baton run job.yaml      # trains; the same command resumes
#   baton report runs/job   # writes runs/job/report.html
#   baton check job.yaml    # prints every key, with its default
#
# To make it yours, change model, data and reward. Paths are relative to this file.

run_dir: runs/job

model:
  # A folder, or a hub id such as HuggingFaceTB/SmolLM2-135M-Instruct.
  # This folder has no weights, so they start at random.
  path: model

data:
  # Each line is {"prompt": ..., "label": ...}. Parquet files and hub data sets work too.
  # The range keeps the last rows for evaluation.
  path: prompts.jsonl@[:960]
  chat: false  # true wraps each prompt in the model's chat template

reward:
  # def score(sample) -> float. Functions written for slime, verl or TRL work as they are.
  function: rewards.py:score

rollout:
  prompts: 16            # in each step
  samples_per_prompt: 8  # GRPO compares the answers to one prompt
  max_new_tokens: 4

schedule:
  steps: 300
  max_staleness: 0  # above 0, a step does not wait for its longest answer

eval:
  sets:
    - name: held-out
      path: prompts.jsonl@[960:]
  every: 25

trainer:
  # These suit random weights. For a pretrained model, start from the defaults by removing both.
  learning_rate: 3e-4
  beta1: 0.5

cluster:
  devices: 1  # GPUs if there are any, and otherwise CPU slots

# Dashboards need Baton's extra, [watch].
# watch:
#   tensorboard: true
#   wandb: {project: sorting}
#   prometheus_port: 9400

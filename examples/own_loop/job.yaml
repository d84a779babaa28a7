# The quickstart's task, trained by loop.py instead of the built-in trainer.
run_dir: ../../runs/own_loop

model:
  path: ../../configs/quickstart/model
  dtype: bfloat16

data:
  path: ../../configs/quickstart/prompts.jsonl
  prompt_key: prompt
  label_key: label

reward:
  function: ../../configs/quickstart/rewards.py:score

rollout:
  prompts: 16
  samples_per_prompt: 8
  max_new_tokens: 4

schedule:
  steps: 300

trainer:
  command: [python, loop.py]

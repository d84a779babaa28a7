# A tiny model learns, from random weights, to call a calculator and pass on its result. Nothing is downloaded.
run_dir: ../../runs/tools

model:
  path: ../../configs/quickstart/model
  dtype: float32

data:
  path: prompts.jsonl

rollout:
  function: calculator.py:rollout
  prompts: 16
  samples_per_prompt: 8
  max_new_tokens: 8

reward:
  functions:
    - {function: "calculator.py:right_digits", weight: 0.8}
    - {function: "calculator.py:used_the_tool", weight: 0.2}

schedule:
  steps: 150

trainer:
  learning_rate: 3e-4
  beta1: 0.5

# A small chat model learns to get to the point: it has six tokens in which to name a country's capital.
run_dir: ../../runs/smollm2

model:
  path: HuggingFaceTB/SmolLM2-135M-Instruct
  # On a GPU, use bfloat16. A CPU without BF16 instructions is several times slower with it.
  dtype: float32

data:
  path: prompts.jsonl
  prompt_key: prompt
  label_key: label

reward:
  function: rewards.py:score

rollout:
  prompts: 4
  samples_per_prompt: 6
  max_new_tokens: 6

schedule:
  steps: 25

trainer:
  learning_rate: 1e-5

# For `baton serve`. loop.py brings its own prompts, reward and schedule.
run_dir: ../../runs/serve_loop

model:
  path: ../../configs/quickstart/model

rollout:
  max_new_tokens: 4

trainer:
  command: [python, loop.py, "300"]

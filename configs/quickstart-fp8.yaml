# The quickstart with an FP8 engine. The trainer stays in FP32, and each update quantizes its weights.
run_dir: ../runs/quickstart-fp8

model:
  path: quickstart/model
  quantization_config:
    quant_method: fp8
    activation_scheme: dynamic
    weight_block_size: [128, 128]

data: {path: quickstart/prompts.jsonl}
reward: {function: "quickstart/rewards.py:score"}
rollout: {max_new_tokens: 4}
schedule: {steps: 300}
cluster: {offload: always}
trainer: {learning_rate: 3e-4, beta1: 0.5}

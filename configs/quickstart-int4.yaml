# The quickstart with an int4 engine. The trainer stays in FP32, and each update quantizes its weights.
run_dir: ../runs/quickstart-int4

model:
  path: quickstart/model
  quantization_config:
    quant_method: compressed-tensors
    format: pack-quantized
    config_groups:
      group_0:
        targets: [Linear]
        weights: {type: int, num_bits: 4, strategy: group, group_size: 32, symmetric: true}
    ignore: [lm_head]

data: {path: quickstart/prompts.jsonl}
reward: {function: "quickstart/rewards.py:score"}
rollout: {max_new_tokens: 4}
schedule: {steps: 300}
cluster: {offload: always}
trainer:
  learning_rate: 3e-4
  beta1: 0.5
  logprob_alarm: 0.3   # four bits alone move the engine up to about 0.1 from the trainer

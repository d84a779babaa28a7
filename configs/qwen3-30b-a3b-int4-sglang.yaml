# A mixture of experts, served in int4 on eight GPUs of 80 GB. Four SGLang servers take turns with an FSDP2 trainer,
# which stays in FP32. Each update restores the experts, quantizes the new ones, and has SGLang repack them.
# It passes `baton check` and `baton plan`, and SGLang 1.0.1 parses its options. It has NOT been run.
# Give engine.python if SGLang has an environment of its own, and replace the prompts and the reward with yours.
run_dir: ../runs/qwen3-30b-a3b-int4-sglang

model:
  path: Qwen/Qwen3-30B-A3B
  dtype: bfloat16
  quantization_config:
    quant_method: compressed-tensors
    format: pack-quantized
    config_groups:
      group_0:
        targets: [Linear]
        weights: {type: int, num_bits: 4, strategy: group, group_size: 32, symmetric: true}
    # Experts only: SGLang cannot restore other int4 layers once it has repacked them.
    ignore: [lm_head, "re:.*self_attn.*", "re:.*mlp\\.gate$"]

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
  logprob_alarm: 0.3

engine:
  kind: sglang
  parallel: {tp: 2}
  # Only Marlin's experts can be restored. Each update gives them a new workspace, which a CUDA graph would not follow.
  options: {moe_runner_backend: marlin, disable_decode_cuda_graph: true, disable_prefill_cuda_graph: true}

update:
  timeout: 5m

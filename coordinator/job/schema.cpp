#include "coordinator/job/schema.hpp"

#include <algorithm>
#include <boost/describe/enumerators.hpp>
#include <boost/mp11/algorithm.hpp>

#include "protocol/vocabulary.hpp"

namespace baton::job {
namespace {

using enum Type;

// The bounds on counts keep prompts * samples_per_prompt and micro_batch_size * accumulation within an int.
constexpr double kMaxSteps = 10'000'000;
constexpr double kMaxAttempts = 1'000'000;
constexpr double kMaxBytes = 0x1p50;
constexpr Range kDuration{1, 720 * 3'600'000.0};
constexpr Range kPositive{.excludes_min = true};
constexpr Range kBelowOne{.max = 1, .excludes_max = true};

template <class Enum>
std::vector<std::string_view> names_of() {
  std::vector<std::string_view> names;
  boost::mp11::mp_for_each<boost::describe::describe_enumerators<Enum>>(
      [&](auto enumerator) { names.emplace_back(enumerator.name); });
  return names;
}

Key group(std::string_view name, std::vector<Key> keys) {
  return {.name = name, .type = section, .keys = std::move(keys)};
}

Key one_of(std::string_view name, std::vector<std::string_view> choices, std::string_view fallback,
           std::string_view doc) {
  return {name, choice, fallback, doc, {}, std::move(choices)};
}

Key or_null(Key key) {
  key.nullable = true;
  return key;
}

Key read_by(Reader reader, Key key) {
  key.reader = reader;
  return key;
}

Key only_to_run(Key key) {
  key.only_to_run = true;
  return key;
}

Key engine_split(std::string_view name, std::string_view fallback, std::string_view doc) {
  return {name, integer, fallback, doc, {1, kMaxDevices}};
}

// clang-format off
Key model_keys() {
  return group("model", {
      {"path", model, kRequired, "The starting weights and the tokenizer."},
      {"train_path", model, kUnset,
       "The trainer's starting weights, such as the original of a quantized `path`. Unset: those of `path`, "
       "dequantized."},
      one_of("dtype", {"bfloat16", "float32"}, "bfloat16", "The type of the engine's weights."),
      or_null({"quantization_config", free_mapping, kAbsent,
               "Replaces the one in the model's `config.json`. Absent, `null` and `{}` are different values."}),
  });
}

Key data_keys() {
  return group("data", {
      only_to_run({"path", data_set, kRequired,
                   "The [prompts](data.md): JSONL, Parquet or a Hugging Face data set. `@[start:end]` after it takes those rows."}),
      {"subset", text, kUnset, "The configuration of a Hugging Face data set. Unset: its default."},
      {"split", text, kUnset, "Its split. Unset: the only one, or else `train`."},
      {"prompt_key", text, "prompt", "The column that holds a row's prompt. A dot reaches into a mapping."},
      or_null({"label_key", text, "label", "The column that the reward sees as `sample.label`; `null` for none."}),
      {"tools_key", text, kUnset, "The column that lists a row's tools for the chat template."},
      {"chat", boolean, "false", "Wrap each text prompt as a user message in the model's chat template."},
      {"shuffle", boolean, "true", "Take rows in an order drawn from `seed`, not in the file's order."},
  });
}

Key reward_keys() {
  return group("reward", {
      only_to_run({"function", function, kUnset, "The Python function that scores a sample. A run needs this or `functions`."}),
      {.name = "functions", .type = list, .doc = "In place of `function`: several, whose weighted sum is the reward.",
       .keys = {
          only_to_run({"function", function, kRequired, "The Python function."}),
          {"weight", number, "1.0", "Its weight in the sum.", {-1e9, 1e9}},
      }},
      one_of("style", {"auto", "baton", "slime", "slime_group", "verl", "trl"}, "auto",
             "How the functions are called. `auto` goes by the names of each one's parameters."),
      {"options", free_mapping, kUnset, "Attributes of `args` for a slime function, and keyword arguments for verl's and TRL's."},
      {"processes", integer, "1", "Processes that run the functions.", {1, 1024}},
      {"concurrency", integer, kUnset,
       "The most async calls under way in a process. Unset: 256, but 1 with a function in the `baton` style, unless the "
       "job has staleness or over-sampling.", {1, 256}},
      {"timeout", duration, "30s", "The deadline for one function to score one sample.", kDuration},
  });
}

Key rollout_keys() {
  return group("rollout", {
      {"prompts", integer, "16", "Prompts in a step.", {1, kMaxPrompts}},
      {"samples_per_prompt", integer, "8", "Answers to each prompt. The built-in trainer needs at least 2.",
       {1, 4096}},
      {"max_prompt_tokens", integer, kUnset,
       "A longer prompt is refused. Unset: room is planned for the data's longest, or without data for 1,024.",
       {1, 16'777'216}},
      {"max_new_tokens", integer, "256", "The longest answer, in tokens.", {1, 1'048'576}},
      {"temperature", number, "1.0", "The sampling temperature.", kPositive},
      {"top_p", number, "1.0", "Sample from the likeliest tokens that hold this much probability.",
       {.max = 1, .excludes_min = true}},
      {"timeout", duration, "30m", "The deadline for an engine's next answer, and for a turn of `function`.", kDuration},
      only_to_run({"function", function, kUnset, "An async Python function that makes each sample in turns, with tools."}),
      {"oversample", integer, kUnset,
       "Prompts in flight beyond a step's own. Unset: `prompts` times `schedule.max_staleness`, which with "
       "staleness is also the most.", {0, kMaxPrompts - 1}},
      only_to_run({"filter", function, kUnset,
                   "`equal_rewards` drops groups whose rewards are all equal. A Python function decides for itself.", {},
                   {"equal_rewards"}}),
      {"max_filtered", integer, kUnset, "The most groups that the filter drops in a step. Unset: 8 times `prompts`.",
       {1, 16'777'216}},
      one_of("when_too_few", {"keep", "stop"}, "keep",
             "Past `max_filtered`, fill the step with groups that the filter would drop, or stop the job."),
      {"save_samples", boolean, "true", "Write each step's samples to the run folder."},
  });
}

Key eval_keys() {
  return group("eval", {
      {.name = "sets", .type = list, .doc = "Held-out data.", .keys = {
          {"name", text, kRequired, "Its name in the results: up to 64 letters, digits, `-` and `_`."},
          only_to_run({"path", data_set, kRequired, "As `data.path`."}),
          {"subset", text, kUnset, "As `data.subset`."},
          {"split", text, kUnset, "Unset: the only one, or else `test`."},
          {"prompt_key", text, kAbsent, "Absent: `data.prompt_key`."},
          or_null({"label_key", text, kAbsent, "Absent: `data.label_key`. `null` for none."}),
      }},
      {"every", integer, "50", "Steps between evaluations. The first and the last version have one too.", {1, kMaxSteps}},
      {"samples_per_prompt", integer, "1", "Answers to each prompt, and the largest k of pass@k.", {1, 4096}},
      {"temperature", number, kUnset, "Unset: `rollout.temperature`.", kPositive},
      {"pass_reward", number, "1.0", "A sample passes with at least this reward.", {-1e9, 1e9}},
  });
}

Key schedule_keys() {
  return group("schedule", {
      only_to_run({"steps", integer, kRequired, "Steps to train. Step n publishes version n.", {1, kMaxSteps}}),
      {"max_staleness", integer, "0", "How many versions a token may lag the trainer. 0 is synchronous.", {0, 1024}},
      or_null({"checkpoint_every", integer, "50",
               "Steps between checkpoints. The last step has one too, and with `null` no other does.", {1, kMaxSteps}}),
  });
}

Key cluster_keys() {
  return group("cluster", {
      one_of("launcher", {"local", "slurm", "external"}, "local",
             "What starts the workers: Baton on this machine, `srun`, or you. See [clusters](clusters.md)."),
      {"devices", integer, "1", "GPUs or CPU slots. Under Slurm the default is all GPUs of the allocation, or a slot on "
       "each node. For `baton plan`, it is enough for one engine.", {1, kMaxDevices}},
      one_of("device", {"auto", "cpu", "cuda"}, "auto", "The kind of device. `auto` takes GPUs if there are any."),
      {"devices_per_gpu", integer, "1", "Above 1, devices share a GPU, to try a larger job on fewer cards.",
       {1, kMaxDevices}},
      one_of("placement", {"colocated", "separate"}, "colocated",
             "Each device has both an engine and a trainer rank, or with `separate` one of the two."),
      {"trainer_devices", integer, kUnset,
       "With `separate`, how many devices train. Unset: half, rounded down.", {1, kMaxDevices}},
      one_of("offload", {"auto", "always"}, "auto", "`auto` offloads nothing where everything fits at once."),
      {"memory", size, kUnset, "Each device's budget. Unset: 80% of what the device has.", {1, kMaxBytes}},
      {"startup_timeout", duration, "10m", "The deadline for each part of start-up, a download included.", kDuration},
      {"spare_devices", integer, "0", "Room beside `devices` for engines that join the running job.", {0, kMaxDevices}},
      one_of("transport", {"auto", "stream", "nccl"}, "auto",
             "How weights cross between hosts. `auto` is `nccl` on GPUs, unless there are spare devices."),
      {"lease", duration, "60s", "A host that is silent this long is lost. It stops its workers after half.",
       {1000, kDuration.max}},
      {"address", text, kUnset, "The name or IPv4 address at which other hosts reach `baton run`. Unset: its own "
       "on the way to Slurm's nodes, or else loopback."},
      {"port", integer, kUnset, "The TCP port there. Unset: any that is free.", {1, 65'535}},
  });
}

Key trainer_keys() {
  using enum Reader;
  return group("trainer", {
      {"command", command, kUnset, "Your own trainer, started once per device. Unset: the built-in GRPO trainer."},
      {"working_directory", folder, kUnset,
       "Where `command` runs. Unset: the job file's folder, or the current one if an override gave `command`."},
      {"timeout", duration, "30m", "The deadline for training on one batch.", kDuration},
      {"logprob_alarm", number, "0.1", "Warn when a step's `logprob/mean_abs_diff` is above this."},
      read_by(built_in, one_of("sharding", {"replicated", "fsdp2"}, "replicated",
                               "Each rank holds the whole model, or with `fsdp2` a share of it.")),
      read_by(built_in, one_of("optimizer", {"adamw", "sgd"}, "adamw", "The optimizer.")),
      read_by(built_in, {"learning_rate", number, "1e-6", "The optimizer's learning rate."}),
      read_by(adamw, {"beta1", number, "0.9", "The decay of the gradient's running mean.", kBelowOne}),
      read_by(adamw, {"beta2", number, "0.999", "The decay of the squared gradient's running mean.", kBelowOne}),
      read_by(adamw, {"epsilon", number, "1e-8", "Added to the update's denominator.", kPositive}),
      read_by(built_in, {"weight_decay", number, "0", "The optimizer's weight decay."}),
      read_by(built_in, {"max_grad_norm", number, "1.0", "Clip the gradient to this norm; 0 is off."}),
      read_by(built_in, {"clip_range", number, "0.2", "Clip the importance ratio this far from 1.", kPositive}),
      read_by(built_in, {"micro_batch_size", integer, kUnset,
                         "Samples per forward pass. Unset: sized by their lengths.", {1, 65'536}}),
      read_by(built_in, {"accumulation", integer, kUnset,
                         "Micro-batches per optimizer step. Unset: all. Needs `micro_batch_size`.", {1, 16'384}}),
      read_by(built_in, {"activation_checkpointing", boolean, "false",
                         "Recompute activations in the backward pass, to save memory."}),
      read_by(built_in, {"kl_coefficient", number, "0", "The weight of the KL penalty to the reference model."}),
      read_by(built_in, {"reference_model", model, kUnset,
                         "Unset: the starting weights. Needs `kl_coefficient` above 0."}),
  });
}

Key engine_keys() {
  return group("engine", {
      one_of("kind", {"torch", "vllm", "sglang"}, "torch", "The built-in engine, or a [server](servers.md)."),
      {"python", file, kUnset, "The interpreter of the environment that has the server. Unset: Baton's own."},
      {"options", free_mapping, kUnset, "The server's own command-line options, as in `{enforce_eager: true}`."},
      {"url", text, kUnset, "A server on this machine to attach to, in place of launching one."},
      one_of("transport", {"auto", "disk", "tensor"}, "auto",
             "How weights reach SGLang. `auto` is `tensor` on GPUs or where a restore is needed, and otherwise `disk`."),
      {"kv_cache", size, kUnset, "A server's KV cache on each device. Unset: `max_batch` samples at full length.",
       {1, kMaxBytes}},
      one_of("moe_layout", {"auto", "canonical", "transposed", "blocked", "prefer_blocked"}, "auto",
             "How expert weights lie in the engine's memory. `blocked` needs unquantized `bfloat16`; "
             "`prefer_blocked` is that where it can be had, and otherwise `canonical`."),
      {"max_batch", integer, "256", "The most samples that an engine decodes at once.", {1, 65'536}},
      group("parallel", {
          engine_split("ranks", kUnset,
                       "Devices that one engine spans. Each size divides it, and it divides the devices that "
                       "have an engine. Unset: the least common multiple of the sizes."),
          engine_split("tp", "1", "The tensor-parallel size of attention, and with `ep: 1` of the experts."),
          engine_split("ep", "1", "The expert-parallel size."),
          engine_split("mlp_tp", kUnset, "The tensor-parallel size of the MLPs in dense layers. Unset: `tp`."),
          engine_split("o_proj_tp", kUnset, "The tensor-parallel size of attention's output. Unset: `tp`."),
          engine_split("lm_head_tp", kUnset, "The tensor-parallel size of the head. Unset: `tp`."),
          engine_split("embedding_tp", kUnset, "The tensor-parallel size of the embedding. Unset: `tp`."),
          one_of("expert_placement", {"linear", "round_robin"}, "linear",
                 "How experts are dealt to ranks. With `ep: 1` both give every rank all of them."),
      }),
  });
}

Key update_keys() {
  return group("update", {
      one_of("mode", {"in_place", "shadow"}, "in_place",
             "`shadow` installs and checks a version beside the one that is generating, and swaps it in. It "
             "needs the built-in engine on devices of its own, staleness, and room for two copies of the weights."),
      one_of("on_failure", {"halt", "retry"}, "retry",
             "`retry` recovers from a failed update and from a lost process. `halt` ends the job at any failure."),
      {"timeout", duration, "60s", "The deadline for each phase.", kDuration},
      {"digest", boolean, "true", "Check the engine's bytes against the trainer's."},
      {"probe", boolean, "true", "Check the engine's log-probabilities for a short text against the trainer's."},
      {"probe_tolerance", number, kUnset,
       "The difference that the probe allows. Unset: calibrated for the dtype. Needs `probe`.", kPositive},
      {"bucket_size", size, kUnset, "How much passes through the staging buffer at a time. Unset: tuned for the kind of device.",
       {4096, kMaxBytes}},
  });
}

Key recovery_keys() {
  return group("recovery", {
      {"update_retries", integer, "1", "How often a failed update is sent again before its engine is restarted.",
       {0, kMaxAttempts}},
      {"max_restarts", integer, "3",
       "Restarts for each engine, for the trainer and for the task process. Past it, an engine is retired, and "
       "either of the others ends the job.", {0, kMaxAttempts}},
      {"min_engines", integer, "1", "The job fails when fewer engines than this are left unretired.", {1, kMaxDevices}},
  });
}

Key watch_keys() {
  return group("watch", {
      {"tensorboard", boolean, "false", "Write TensorBoard's files to `tensorboard` in the run folder."},
      {"wandb", free_mapping, kUnset, "Log to Weights & Biases, with these arguments for `wandb.init`. `{}` takes the defaults."},
      {"prometheus_port", integer, kUnset, "Serve `/metrics` at this port of 127.0.0.1.", {1, 65'535}},
  });
}

Key fault_keys() {
  return {.name = "faults", .type = list, .keys = {
      one_of("at", names_of<protocol::Phase>(), kRequired, "The phase in which the fault fires."),
      one_of("role", {"task", "worker", "engine", "trainer"}, kUnset,
             "The process that suffers it. Unset: `task` at `take_prompts` and `score`, `trainer` at `train` and "
             "`checkpoint`, and otherwise `worker`."),
      {"worker", integer, kUnset, "That process's device; the task has none. Unset: the first that has the role.",
       {0, kMaxDevices - 1}},
      {"version", integer, kRequired,
       "The version being made, or at `checkpoint` being saved. At most `schedule.steps`.", {0, kMaxSteps}},
      one_of("action", names_of<protocol::FaultAction>(), kRequired,
             "What happens. `fail`, `corrupt` and `drop` need a role that works in the phase."),
      {"delay", duration, kUnset, "How long to wait. Required by the action `delay`, and only for it.", kDuration},
  }};
}
// clang-format on

}  // namespace

const Key* Key::find(std::string_view member) const {
  const auto found = std::ranges::find(keys, member, &Key::name);
  return found == keys.end() ? nullptr : &*found;
}

const Key& schema() {
  static const Key root =
      group("", {{"run_dir", new_folder, "runs/{stem}",
                  "Where results go. The default is under the current folder, and named for the job file."},
                 {"seed", integer, "0", "The seed for the order of prompts and for sampling."},
                 model_keys(),
                 data_keys(),
                 reward_keys(),
                 rollout_keys(),
                 schedule_keys(),
                 eval_keys(),
                 cluster_keys(),
                 trainer_keys(),
                 engine_keys(),
                 update_keys(),
                 recovery_keys(),
                 watch_keys(),
                 fault_keys()});
  return root;
}

}  // namespace baton::job

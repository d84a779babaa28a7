#include "coordinator/job/to_job.hpp"

#include <algorithm>
#include <boost/describe/enum_from_string.hpp>
#include <boost/json/serialize.hpp>
#include <cmath>

#include "coordinator/job/faults.hpp"

namespace baton::job {
namespace {

namespace json = boost::json;

/// A JSON value, read as the type of a field of Job.
class Field {
 public:
  explicit Field(const json::value& value) : value_(value) {}

  Field operator[](std::string_view key) const { return Field(value_.at(key)); }

  template <class T>
  T as() const {
    if constexpr (std::is_same_v<T, bool>) {
      return value_.as_bool();
    } else if constexpr (std::is_arithmetic_v<T>) {
      return value_.to_number<T>();
    } else if constexpr (std::is_same_v<T, Duration>) {
      return Duration(std::llround(value_.as_double() * 1000));
    } else if constexpr (std::is_enum_v<T>) {
      T named{};
      boost::describe::enum_from_string(value_.as_string().c_str(), named);
      return named;
    } else {
      return T(std::string_view(value_.as_string()));
    }
  }

  template <class T>
  std::optional<T> maybe() const {
    return value_.is_null() ? std::nullopt : std::optional(as<T>());
  }

  std::vector<Field> items() const {
    return value_.is_null() ? std::vector<Field>()
                            : std::vector<Field>(value_.as_array().begin(), value_.as_array().end());
  }

  std::optional<std::string> json_text_of(std::string_view key) const {
    const json::value* const member = value_.as_object().if_contains(key);
    return member == nullptr ? std::nullopt : std::optional(json::serialize(*member));
  }

 private:
  const json::value& value_;
};

Cluster to_cluster(Field cluster) {
  const auto device = cluster["device"].as<std::string>();
  const DeviceKind named_device = device == "cpu" ? DeviceKind::cpu : DeviceKind::cuda;
  const int devices = cluster["devices"].as<int>();
  const bool separate = cluster["placement"].as<std::string>() == "separate";
  const int spare = cluster["spare_devices"].as<int>();
  return {
      .devices = devices + spare,
      .devices_per_gpu = cluster["devices_per_gpu"].as<int>(),
      .trainer_devices = separate
                             ? std::optional(cluster["trainer_devices"].maybe<int>().value_or(devices / 2))
                             : std::nullopt,
      .device = device == "auto" ? DeviceKind::automatic : named_device,
      .offload = cluster["offload"].as<std::string>() == "auto" ? Offload::automatic : Offload::always,
      .memory = cluster["memory"].maybe<Bytes>(),
      .startup_timeout = cluster["startup_timeout"].as<Duration>(),
      .launcher = cluster["launcher"].as<Launcher>(),
      .spare_devices = spare,
      .address = cluster["address"].maybe<std::string>(),
      .port = cluster["port"].maybe<int>(),
      .lease = cluster["lease"].as<Duration>(),
      .transport = cluster["transport"].as<std::string>() == "auto" ? Transport::automatic
                                                                    : cluster["transport"].as<Transport>()};
}

Grpo to_grpo(Field trainer) {
  return {.sharding = trainer["sharding"].as<std::string>(),
          .optimizer = trainer["optimizer"].as<std::string>(),
          .kl_coefficient = trainer["kl_coefficient"].as<double>()};
}

Trainer to_trainer(Field trainer) {
  std::vector<std::string> command;
  for (const Field& word : trainer["command"].items()) {
    command.push_back(word.as<std::string>());
  }
  return {.command = std::move(command),
          .working_directory = trainer["working_directory"].maybe<std::string>().value_or(""),
          .grpo = to_grpo(trainer),
          .timeout = trainer["timeout"].as<Duration>(),
          .logprob_alarm = trainer["logprob_alarm"].as<double>()};
}

std::optional<Server> to_server(Field engine) {
  if (engine["kind"].as<std::string>() == "torch") {
    return std::nullopt;
  }
  return Server{.kind = engine["kind"].as<std::string>(),
                .python = engine["python"].maybe<std::string>(),
                .url = engine["url"].maybe<std::string>(),
                .options = engine.json_text_of("options").value(),
                .transport = engine["transport"].as<std::string>(),
                .kv_cache = engine["kv_cache"].maybe<Bytes>()};
}

Schedule to_schedule(Field schedule) {
  const int steps = schedule["steps"].maybe<int>().value_or(0);
  return {.steps = steps,
          .checkpoint_every = schedule["checkpoint_every"].maybe<int>().value_or(std::max(steps, 1)),
          .max_staleness = schedule["max_staleness"].as<int>()};
}

Rollout to_rollout(Field rollout) {
  constexpr int kFilteredPerPrompt = 8;
  const int prompts = rollout["prompts"].as<int>();
  const Filter filter{
      .max_dropped = rollout["max_filtered"].maybe<int>().value_or(kFilteredPerPrompt * prompts),
      .stops = rollout["when_too_few"].as<std::string>() == "stop"};
  return {.prompts = prompts,
          .samples_per_prompt = rollout["samples_per_prompt"].as<int>(),
          .max_new_tokens = rollout["max_new_tokens"].as<int>(),
          .temperature = rollout["temperature"].as<double>(),
          .top_p = rollout["top_p"].as<double>(),
          .timeout = rollout["timeout"].as<Duration>(),
          .max_prompt_tokens = rollout["max_prompt_tokens"].maybe<int>(),
          .oversample = rollout["oversample"].maybe<int>(),
          .filter = rollout["filter"].maybe<std::string>() ? std::optional(filter) : std::nullopt,
          .has_turns = rollout["function"].maybe<std::string>().has_value(),
          .saves_samples = rollout["save_samples"].as<bool>()};
}

Eval to_eval(Field job) {
  const Field eval = job["eval"];
  std::vector<std::string> sets;
  for (const Field& set : eval["sets"].items()) {
    sets.push_back(set["name"].as<std::string>());
  }
  return {
      .sets = std::move(sets),
      .every = eval["every"].as<int>(),
      .samples_per_prompt = eval["samples_per_prompt"].as<int>(),
      .temperature = eval["temperature"].maybe<double>().value_or(job["rollout"]["temperature"].as<double>()),
      .pass_reward = eval["pass_reward"].as<double>()};
}

std::optional<Recovery> to_recovery(Field job) {
  if (job["update"]["on_failure"].as<std::string>() == "halt") {
    return std::nullopt;
  }
  return Recovery{.update_retries = job["recovery"]["update_retries"].as<int>(),
                  .max_restarts = job["recovery"]["max_restarts"].as<int>(),
                  .min_engines = job["recovery"]["min_engines"].as<int>()};
}

std::vector<protocol::Fault> to_faults(Field list, const Cluster& cluster) {
  std::vector<protocol::Fault> faults;
  for (const Field& fault : list.items()) {
    const auto at = fault["at"].as<protocol::Phase>();
    const auto role = fault["role"].maybe<protocol::PeerRole>().value_or(default_victim(at));
    faults.push_back({.at = at,
                      .worker = fault["worker"].maybe<int>().value_or(first_device_with(role, cluster)),
                      .version = protocol::Version{fault["version"].as<std::int32_t>()},
                      .action = fault["action"].as<protocol::FaultAction>(),
                      .seconds = fault["delay"].maybe<double>().value_or(0),
                      .role = role});
  }
  return faults;
}

}  // namespace

Job to_job(const json::value& resolved) {
  const Field job(resolved);
  const Cluster cluster = to_cluster(job["cluster"]);
  return {
      .run_dir = job["run_dir"].as<std::string>(),
      .seed = job["seed"].as<std::uint64_t>(),
      .model = {.dtype = job["model"]["dtype"].as<std::string>()},
      .reward = {.timeout = job["reward"]["timeout"].as<Duration>(),
                 .functions = std::max(1, static_cast<int>(job["reward"]["functions"].items().size()))},
      .rollout = to_rollout(job["rollout"]),
      .schedule = to_schedule(job["schedule"]),
      .eval = to_eval(job),
      .cluster = cluster,
      .trainer = to_trainer(job["trainer"]),
      .engine = {.moe_layout = job["engine"]["moe_layout"].as<std::string>(),
                 .max_batch = job["engine"]["max_batch"].as<int>(),
                 .parallel = job["engine"].json_text_of("parallel").value(),
                 .server = to_server(job["engine"])},
      .update = {.timeout = job["update"]["timeout"].as<Duration>(),
                 .digest = job["update"]["digest"].as<bool>(),
                 .probe = job["update"]["probe"].as<bool>(),
                 .probe_tolerance = job["update"]["probe_tolerance"].maybe<double>(),
                 .bucket_size = job["update"]["bucket_size"].maybe<Bytes>(),
                 .shadow = job["update"]["mode"].as<std::string>() == "shadow"},
      .recovery = to_recovery(job),
      .faults = to_faults(job["faults"], cluster),
  };
}

}  // namespace baton::job

#include "coordinator/job/rules.hpp"

#include <algorithm>
#include <boost/describe/enum_from_string.hpp>
#include <optional>

#include "coordinator/job/advice.hpp"
#include "coordinator/job/faults.hpp"
#include "coordinator/job/node.hpp"
#include "coordinator/job/parallel_sizes.hpp"
#include "coordinator/job/schema.hpp"
#include "protocol/servers.hpp"

namespace baton::job {
namespace {

namespace json = boost::json;

class Rules {
 public:
  Rules(const json::value& job, const Origins& origins, Problems& problems)
      : job_(job), origins_(origins), problems_(problems) {}

  void check() {
    check_cluster();
    check_parallel();
    check_engine();
    check_trainer();
    check_recovery();
    if (is("engine.moe_layout", "blocked") && is("model.dtype", "float32")) {
      refuse("engine.moe_layout", "blocked needs bfloat16, but {} is float32. Use transposed, or bfloat16",
             cite("model.dtype"));
    }
    if (is_set("update.probe_tolerance") && is("update.probe", false)) {
      refuse("update.probe_tolerance", "has no effect while {} is false. Remove one of the two",
             cite("update.probe"));
    }
    for (std::size_t i = 0; find(item_key("faults", i)) != nullptr; ++i) {
      check_fault_action(item_key("faults", i));
      check_fault_place(item_key("faults", i));
    }
  }

 private:
  void check_cluster() {
    const std::string trainers = "cluster.trainer_devices";
    const auto devices = integer("cluster.devices");
    if (is("cluster.placement", "separate") && devices == 1) {
      refuse("cluster.placement",
             "separate needs at least 2 devices, but {} is 1. Raise that, or use colocated",
             cite("cluster.devices"));
    } else if (is_set(trainers) && is("cluster.placement", "colocated")) {
      refuse(trainers, "has no effect while {} is colocated. Use separate, or remove this",
             cite("cluster.placement"));
    } else if (is_set(trainers) && devices && integer(trainers) >= devices) {
      refuse(trainers, "leaves no device for an engine, as {} is {}. Give fewer", cite("cluster.devices"),
             *devices);
    }
    if (integer("cluster.devices_per_gpu") > 1 && is("cluster.device", "cpu")) {
      refuse("cluster.devices_per_gpu", "has no effect while {} is cpu. Remove one of the two",
             cite("cluster.device"));
    }
  }

  void check_parallel() {
    const std::string ranks_key = "engine.parallel.ranks";
    const auto ranks = integer(ranks_key);
    if (!ranks) {
      return;
    }
    std::string widest = ranks_key;
    for (const std::string_view name : kParallelSizes) {
      const std::string key = join_key("engine.parallel", name);
      if (!is_set(key)) {
        continue;
      }
      if (*ranks % *integer(key) != 0) {
        refuse(key, "{} does not divide {}, which is {}. Give a size that does, or leave ranks unset",
               *integer(key), cite(ranks_key), *ranks);
      }
      if (!is_set(ranks_key) && (widest == ranks_key || integer(key) > integer(widest))) {
        widest = key;
      }
    }
    check_engines_fill_their_devices(widest, *ranks);
  }

  void check_engines_fill_their_devices(const std::string& key, std::int64_t ranks) {
    const auto available = engine_devices();
    if (!available || *available % ranks == 0) {
      return;
    }
    const std::int64_t devices = integer("cluster.devices").value();
    const std::string span =
        fmt::format("an engine spans {} devices{}", ranks,
                    key.ends_with(".ranks") ? "" : ", the least common multiple of its sizes");
    if (ranks > kMaxDevices) {
      refuse(key, "{}, and the limit is {}. Give sizes that divide one another", span, kMaxDevices);
    } else if (*available < devices) {
      refuse(key,
             "{}, but {} is {} and {} of them train, which leaves {}. Set cluster.devices and "
             "cluster.trainer_devices to leave a multiple of {}",
             span, cite("cluster.devices"), devices, devices - *available, *available, ranks);
    } else {
      refuse(key, "{}, but {} is {}. Set cluster.devices to {} or a multiple of it", span,
             cite("cluster.devices"), devices, ranks);
    }
  }

  void check_engine() {
    const auto refuse_all = [&](std::initializer_list<std::string> keys, const std::string& because) {
      for (const std::string& key : keys) {
        if (is_set(key)) {
          refuse(key, "has no effect while {}. Remove one of the two", because);
        }
      }
    };
    if (find("engine.kind") == nullptr) {
      return;
    }
    const std::string kind = fmt::format("{} is {}", cite("engine.kind"), text("engine.kind"));
    if (!is("engine.kind", "sglang") && !is("engine.transport", "auto")) {
      refuse_all({"engine.transport"}, kind);
    }
    if (is("engine.kind", "torch")) {
      refuse_all({"engine.python", "engine.options", "engine.url", "engine.kv_cache"}, kind);
      return;
    }
    if (!is("engine.moe_layout", "auto")) {
      refuse_all({"engine.moe_layout"}, kind + ", which lays out its own weights");
    }
    check_server_sizes();
    if (is_set("engine.url")) {
      refuse_all({"engine.python", "engine.options"}, cite("engine.url") + " names a server that is running");
      check_url();
    } else if (is_set("engine.options")) {
      for (const auto& [name, value] : find("engine.options")->as_object()) {
        if (const auto obstacle = protocol::option_obstacle(text("engine.kind"), name, value)) {
          refuse("engine.options", "{} {}", quote(name), *obstacle);
        }
      }
    }
  }

  void check_server_sizes() {
    const auto tp = integer("engine.parallel.tp");
    const auto ep = integer("engine.parallel.ep");
    for (const std::string name : {"ranks", "mlp_tp", "o_proj_tp", "lm_head_tp", "embedding_tp"}) {
      if (const std::string key = "engine.parallel." + name; tp && is_set(key) && integer(key) != tp) {
        refuse(key, "a server has one size for this, which is {}: {}. Remove this",
               cite("engine.parallel.tp"), *tp);
      }
    }
    if (tp && ep > 1 && (is("engine.kind", "vllm") ? ep != tp : *tp % *ep != 0)) {
      refuse("engine.parallel.ep", "{} needs an ep that {} {}, which is {}. Give one that does, or raise tp",
             text("engine.kind"), is("engine.kind", "vllm") ? "equals" : "divides",
             cite("engine.parallel.tp"), *tp);
    }
    if (is("engine.parallel.expert_placement", "round_robin")) {
      refuse("engine.parallel.expert_placement", "a server places its own experts. Remove this");
    }
  }

  void check_url() {
    if (!protocol::parse_loopback_url(text("engine.url"))) {
      refuse("engine.url",
             "{} is not a port of this machine, whose memory the server must map. Write it as "
             "http://127.0.0.1:8000",
             quote(text("engine.url")));
    }
    const auto devices = engine_devices();
    if (const auto ranks = integer("engine.parallel.ranks"); devices && ranks && *devices > *ranks) {
      refuse("engine.url", "names one server, and the job has {} engines. Set engine.parallel.tp to {}",
             *devices / *ranks, *devices);
    }
  }

  void check_trainer() {
    for (const Key& setting : schema().find("trainer")->keys) {
      const std::string key = join_key("trainer", setting.name);
      if (setting.reader != Reader::any && is_set(key) && is_set("trainer.command")) {
        refuse(key, "is for the built-in trainer, which {} replaces. Remove one of the two",
               cite("trainer.command"));
      } else if (setting.reader == Reader::adamw && is_set(key) && is("trainer.optimizer", "sgd")) {
        refuse(key, "is for adamw, but {} is sgd. Remove one of the two", cite("trainer.optimizer"));
      }
    }
    if (is("trainer.command", nullptr)) {
      check_built_in_trainer();
    }
  }

  void check_built_in_trainer() {
    if (is_set("trainer.working_directory")) {
      refuse("trainer.working_directory", "has no effect without trainer.command. Add that, or remove this");
    }
    if (is("rollout.samples_per_prompt", 1)) {
      refuse("rollout.samples_per_prompt",
             "the built-in trainer compares a prompt's samples, so 1 teaches it nothing. Give at least 2");
    }
    if (is_set("trainer.accumulation") && is("trainer.micro_batch_size", nullptr)) {
      refuse("trainer.accumulation",
             "counts micro-batches, whose size is not fixed. Set trainer.micro_batch_size");
    }
    if (is_set("trainer.reference_model") && is("trainer.kl_coefficient", 0.0)) {
      refuse("trainer.reference_model", "has no effect while {} is 0. Raise that, or remove this",
             cite("trainer.kl_coefficient"));
    }
  }

  void check_recovery() {
    if (is("update.on_failure", "halt")) {
      for (const Key& setting : schema().find("recovery")->keys) {
        if (const std::string key = join_key("recovery", setting.name); is_set(key)) {
          refuse(key, "has no effect while {} is halt. Use retry, or remove this", cite("update.on_failure"));
        }
      }
      return;
    }
    const auto devices = engine_devices();
    const auto ranks = integer("engine.parallel.ranks");
    if (devices && ranks && *devices % *ranks == 0 && integer("recovery.min_engines") > *devices / *ranks) {
      refuse("recovery.min_engines",
             "is more than the job's number of engines, which is {}. Give at most that", *devices / *ranks);
    }
  }

  void check_fault_action(const std::string& fault) {
    const std::string action = fault + ".action";
    const std::string delay = fault + ".delay";
    if (is(action, "delay") && is(delay, nullptr)) {
      refuse(delay, "missing. The action delay needs its length, as in `delay: 2s`");
    }
    if (is_set(delay) && is_set(action) && !is(action, "delay")) {
      refuse(delay, "has no effect with the action {}. Remove it, or use the action delay", text(action));
    }
  }

  void check_fault_place(const std::string& fault) {
    const auto worker = integer(fault + ".worker");
    const auto version = integer(fault + ".version");
    if (worker && is_for_the_task(fault)) {
      refuse(fault + ".worker", "the task process is on no device. Remove this, or give another role");
    } else if (const auto devices = integer("cluster.devices"); worker && devices && *worker >= *devices) {
      refuse(fault + ".worker", "there is no worker {}, as {} is {}. Workers count from 0", *worker,
             cite("cluster.devices"), *devices);
    }
    if (const auto steps = integer("schedule.steps"); version && steps && *version > *steps) {
      refuse(fault + ".version", "{} is never reached, as {} is {}. Give a version from 0 to {}", *version,
             cite("schedule.steps"), *steps, *steps);
    }
  }

  bool is_for_the_task(const std::string& fault) const {
    protocol::Phase at{};
    if (is(fault + ".role", nullptr) && is_set(fault + ".at") &&
        boost::describe::enum_from_string(text(fault + ".at").c_str(), at)) {
      return default_victim(at) == protocol::PeerRole::task;
    }
    return is(fault + ".role", "task");
  }

  /// Nothing if the cluster's keys are refused.
  std::optional<std::int64_t> engine_devices() const {
    const auto devices = integer("cluster.devices");
    if (!devices || find("cluster.placement") == nullptr || find("cluster.trainer_devices") == nullptr) {
      return std::nullopt;
    }
    const bool separate = is("cluster.placement", "separate");
    const std::int64_t trainers = separate ? integer("cluster.trainer_devices").value_or(*devices / 2) : 0;
    return trainers < *devices ? std::optional(*devices - trainers) : std::nullopt;
  }

  const json::value* find(std::string key) const {
    std::erase(key, ']');
    std::ranges::replace_if(key, [](char c) { return c == '.' || c == '['; }, '/');
    json::error_code absent;
    return job_.find_pointer("/" + key, absent);
  }

  bool is(const std::string& key, const json::value& expected) const {
    const json::value* const value = find(key);
    return value != nullptr && *value == expected;
  }

  /// Whether the user gave the key a valid value other than null.
  bool is_set(const std::string& key) const {
    return origins_.was_written(key) && find(key) != nullptr && !is(key, nullptr);
  }

  std::optional<std::int64_t> integer(const std::string& key) const {
    const json::value* const value = find(key);
    return value == nullptr || value->is_null() ? std::nullopt : std::optional(value->as_int64());
  }

  std::string text(const std::string& key) const { return std::string(find(key)->as_string()); }

  std::string cite(const std::string& key) const {
    return fmt::format("{} ({})", key, origins_.was_written(key) ? origins_.place_of(key) : "by default");
  }

  template <class... Args>
  void refuse(const std::string& key, fmt::format_string<Args...> message, Args&&... args) {
    problems_.add(origins_.place_of(key), key, fmt::format(message, std::forward<Args>(args)...));
  }

  const json::value& job_;
  const Origins& origins_;
  Problems& problems_;
};

}  // namespace

void check_combinations(const json::value& job, const Origins& origins, Problems& problems) {
  Rules(job, origins, problems).check();
}

}  // namespace baton::job

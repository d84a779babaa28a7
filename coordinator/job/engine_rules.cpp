#include "coordinator/job/engine_rules.hpp"

#include "coordinator/job/node.hpp"
#include "coordinator/job/parallel_sizes.hpp"
#include "coordinator/job/schema.hpp"
#include "protocol/servers.hpp"

namespace baton::job {
namespace {

class EngineRules : Review {
 public:
  explicit EngineRules(const Review& review) : Review(review) {}

  void check() {
    check_parallel();
    check_kind();
  }

 private:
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

  void check_kind() {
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
    if (!is("engine.moe_layout", "auto") && !is("engine.moe_layout", "prefer_blocked")) {
      refuse_all({"engine.moe_layout"}, kind + ", which lays out its own weights");
    }
    if (is("engine.kind", "vllm") && is_set("rollout.top_p") && !is("rollout.top_p", 1.0)) {
      refuse("rollout.top_p",
             "must be 1 while {}, which reports log-probabilities either before temperature or after top-p. "
             "Remove this, or use another engine",
             kind);
    }
    if (is("engine.kind", "vllm") && is_set("rollout.temperature") &&
        find("rollout.temperature")->to_number<double>() < protocol::kVllmLeastTemperature) {
      refuse("rollout.temperature", "must be at least {} while {}, which would raise it to that. Give more",
             protocol::kVllmLeastTemperature, kind);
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
};

}  // namespace

void check_engine_keys(const Review& review) { EngineRules(review).check(); }

}  // namespace baton::job

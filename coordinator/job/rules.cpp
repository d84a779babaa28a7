#include "coordinator/job/rules.hpp"

#include <boost/describe/enum_from_string.hpp>

#include "coordinator/job/cluster_rules.hpp"
#include "coordinator/job/engine_rules.hpp"
#include "coordinator/job/faults.hpp"
#include "coordinator/job/node.hpp"
#include "coordinator/job/rollout_rules.hpp"
#include "coordinator/job/schema.hpp"
#include "coordinator/job/unserved.hpp"

namespace baton::job {
namespace {

class Rules : Review {
 public:
  Rules(const Review& review, Purpose purpose) : Review(review), is_served_(purpose == Purpose::serve) {}

  void check() {
    check_engine_keys(*this);
    check_trainer();
    check_recovery();
    check_shadow();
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
    if (is_served_) {
      return;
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

  void check_shadow() {
    const std::string mode = "update.mode";
    if (!is(mode, "shadow")) {
      return;
    }
    if (is_served_) {
      refuse(mode, "shadow is for baton run. Under baton serve, the trainer pauses the engines. Remove this");
    } else if (is("engine.kind", "vllm") || is("engine.kind", "sglang")) {
      refuse(mode, "shadow needs the built-in engine, but {} is a server. Use in_place", cite("engine.kind"));
    } else if (is("schedule.max_staleness", std::int64_t{0})) {
      refuse(mode, "shadow has no effect while {} is 0, as nothing generates during an update. Raise that",
             cite("schedule.max_staleness"));
    } else if (is("cluster.placement", "colocated")) {
      refuse(
          mode,
          "shadow has no effect while {} is colocated, as nothing generates during an update. Use separate",
          cite("cluster.placement"));
    } else if (is("cluster.offload", "always")) {
      refuse(mode, "shadow keeps the engines awake, but {} is always. Use auto", cite("cluster.offload"));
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
    } else if (const auto devices = integer("cluster.devices");
               worker && devices && *worker >= *devices + integer("cluster.spare_devices").value_or(0)) {
      refuse(fault + ".worker", "there is no worker {}, as {} is {}. Workers count from 0", *worker,
             cite("cluster.devices"), *devices);
    }
    if (const auto steps = integer("schedule.steps"); !is_served_ && version && steps && *version > *steps) {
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

  bool is_served_;
};

}  // namespace

void check_combinations(const boost::json::value& job, Purpose purpose, const Origins& origins,
                        Problems& problems) {
  const Review review(job, origins, problems);
  if (purpose == Purpose::serve) {
    refuse_scheduling_keys(review);
  } else {
    check_rollout_keys(review, purpose);
  }
  check_cluster_keys(review, purpose);
  Rules(review, purpose).check();
}

}  // namespace baton::job

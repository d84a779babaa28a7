#include "coordinator/job/unserved.hpp"

#include "coordinator/job/node.hpp"
#include "coordinator/job/schema.hpp"

namespace baton::job {
namespace {

class ServiceRules : Review {
 public:
  explicit ServiceRules(const Review& review) : Review(review) {}

  void check() {
    for (const char* const key : {"rollout.function", "rollout.oversample", "rollout.filter",
                                  "rollout.max_filtered", "rollout.when_too_few", "eval.every",
                                  "eval.samples_per_prompt", "eval.temperature", "eval.pass_reward"}) {
      refuse_if(is_set(key), key);
    }
    refuse_if(find("eval.sets[0]") != nullptr, "eval.sets");
    refuse_if(integer("schedule.max_staleness") > 0, "schedule.max_staleness");
    for (const Key& setting : schema().find("watch")->keys) {
      if (const std::string key = join_key("watch", setting.name); is_set(key) && !is(key, false)) {
        refuse(key, "a service has no steps to show. Log them from your trainer, and remove this");
      }
    }
  }

 private:
  void refuse_if(bool is_asked_for, const std::string& key) {
    if (is_asked_for) {
      refuse(key, "a service leaves the schedule to its trainer. Remove this, or use `baton run`");
    }
  }
};

}  // namespace

void refuse_scheduling_keys(const Review& review) { ServiceRules(review).check(); }

std::vector<std::string> unserved_keys(const Origins& origins) {
  std::vector<std::string> keys{
      "seed",          "data.label_key",       "data.shuffle",    "rollout.temperature",
      "rollout.top_p", "rollout.save_samples", "cluster.offload", "trainer.logprob_alarm"};
  if (!origins.was_written("data.path")) {
    keys.insert(keys.end(), {"data.subset", "data.split", "data.prompt_key", "data.tools_key", "data.chat"});
  }
  for (const std::string_view section : {"reward", "schedule", "trainer"}) {
    for (const Key& key : schema().find(section)->keys) {
      if (section != "trainer" || key.reader != Reader::any) {
        keys.push_back(join_key(section, key.name));
      }
    }
  }
  std::erase_if(keys, [&](const std::string& key) { return !origins.was_written(key); });
  return keys;
}

}  // namespace baton::job

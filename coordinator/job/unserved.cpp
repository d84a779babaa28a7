#include "coordinator/job/unserved.hpp"

#include "coordinator/job/node.hpp"
#include "coordinator/job/schema.hpp"

namespace baton::job {

std::vector<std::string> unserved_keys(const Origins& origins) {
  std::vector<std::string> keys{
      "seed",          "data.label_key",  "data.shuffle",         "rollout.temperature",
      "rollout.top_p", "cluster.offload", "trainer.logprob_alarm"};
  if (!origins.was_written("data.path")) {
    keys.insert(keys.end(), {"data.prompt_key", "data.chat"});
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

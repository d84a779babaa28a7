#include "coordinator/job/rollout_rules.hpp"

#include <cctype>
#include <map>

#include "coordinator/job/node.hpp"
#include "coordinator/job/schema.hpp"
#include "coordinator/job/values.hpp"

namespace baton::job {
namespace {

constexpr std::size_t kLongestSetName = 64;

/// The name becomes part of file names.
bool is_set_name(std::string_view name) {
  return name.size() <= kLongestSetName && std::ranges::all_of(name, [](unsigned char c) {
           return std::isalnum(c) != 0 || c == '-' || c == '_';
         });
}

class RolloutRules : Review {
 public:
  explicit RolloutRules(const Review& review) : Review(review) {}

  void check(Purpose purpose) {
    check_reward(purpose);
    check_groups_in_flight();
    check_filter();
    check_eval();
  }

 private:
  bool is_empty_list(const std::string& key) const { return is(key, boost::json::array()); }

  void check_reward(Purpose purpose) {
    const std::string function = "reward.function";
    const std::string functions = "reward.functions";
    if (purpose == Purpose::run && is(function, nullptr) && is_empty_list(functions)) {
      refuse(function, "missing. Add the key, and give {}",
             expectation(*schema().find("reward")->find("function")));
    }
    const boost::json::value* const listed = find(functions);
    if (listed == nullptr || is_empty_list(functions)) {
      return;
    }
    if (is_set(function)) {
      refuse(functions, "stands in place of {}. Move that into the list, or set it to null", cite(function));
    }
    bool all_weightless = true;
    for (std::size_t i = 0; i < listed->as_array().size(); ++i) {
      all_weightless = all_weightless && is(item_key(functions, i) + ".weight", 0.0);
    }
    if (all_weightless) {
      refuse(functions, "every weight is 0, and so every reward would be. Give one function a weight");
    }
  }

  void check_groups_in_flight() {
    const std::string oversample = "rollout.oversample";
    const std::string staleness = "schedule.max_staleness";
    const auto prompts = integer("rollout.prompts");
    const auto lag = integer(staleness);
    if (!prompts || !lag || find(oversample) == nullptr) {
      return;
    }
    const std::int64_t trainable = *prompts * *lag;
    const std::int64_t extra = integer(oversample).value_or(trainable);
    if (*lag > 0 && extra > trainable) {
      refuse(oversample,
             "only {} more groups can be trained before they are too old, as {} is {} and {} is {}. "
             "Give at most that, or allow more staleness",
             trainable, cite("rollout.prompts"), *prompts, cite(staleness), *lag);
    } else if (*prompts + extra > kMaxPrompts) {
      refuse(is_set(oversample) ? oversample : staleness,
             "puts {} prompts in flight, and the limit is {}. Set rollout.oversample to at most {}",
             *prompts + extra, kMaxPrompts, kMaxPrompts - *prompts);
    }
  }

  void check_filter() {
    for (const char* const key : {"rollout.max_filtered", "rollout.when_too_few"}) {
      if (is_set(key) && is("rollout.filter", nullptr)) {
        refuse(key, "has no effect without rollout.filter. Add that, or remove this");
      }
    }
    if (is("rollout.filter", "equal_rewards") && is("rollout.samples_per_prompt", 1)) {
      refuse("rollout.filter", "equal_rewards would drop every group, as {} is 1. Raise that, or remove this",
             cite("rollout.samples_per_prompt"));
    }
  }

  void check_eval() {
    for (const Key& setting : schema().find("eval")->keys) {
      const std::string key = join_key("eval", setting.name);
      if (setting.type != Type::list && is_set(key) && is_empty_list("eval.sets")) {
        refuse(key, "has no effect without eval.sets. Add a set, or remove this");
      }
    }
    std::map<std::string, std::string> first_uses;
    for (std::size_t i = 0; find(item_key("eval.sets", i)) != nullptr; ++i) {
      const std::string key = item_key("eval.sets", i) + ".name";
      if (!is_set(key)) {
        continue;
      }
      if (!is_set_name(text(key))) {
        refuse(key, "cannot be {}. Give up to {} letters, digits, - and _", quote(text(key)),
               kLongestSetName);
      } else if (const auto [first, is_new] = first_uses.emplace(text(key), key); !is_new) {
        refuse(key, "{} is also {}. Give each set its own name", quote(text(key)), cite(first->second));
      }
    }
  }
};

}  // namespace

void check_rollout_keys(const Review& review, Purpose purpose) { RolloutRules(review).check(purpose); }

}  // namespace baton::job

#include "coordinator/job/changes.hpp"

#include <algorithm>
#include <array>
#include <boost/json/serialize.hpp>
#include <boost/json/value.hpp>

#include "coordinator/job/schema.hpp"
#include "coordinator/job/values.hpp"
#include "coordinator/job/yaml_reader.hpp"

namespace baton::job {
namespace {

namespace json = boost::json;

/// Keys, and whole sections, that no checkpoint depends on. A key that is not listed must stay as it was.
constexpr auto kFreeKeys = std::to_array<std::string_view>({"run_dir",
                                                            "reward",
                                                            "rollout.max_prompt_tokens",
                                                            "rollout.max_new_tokens",
                                                            "rollout.temperature",
                                                            "rollout.top_p",
                                                            "rollout.timeout",
                                                            "rollout.function",
                                                            "rollout.filter",
                                                            "rollout.max_filtered",
                                                            "rollout.when_too_few",
                                                            "rollout.save_samples",
                                                            "schedule.steps",
                                                            "schedule.checkpoint_every",
                                                            "eval",
                                                            "cluster",
                                                            "trainer.working_directory",
                                                            "trainer.timeout",
                                                            "trainer.logprob_alarm",
                                                            "engine.max_batch",
                                                            "engine.python",
                                                            "engine.url",
                                                            "engine.options",
                                                            "engine.transport",
                                                            "engine.kv_cache",
                                                            "update",
                                                            "recovery",
                                                            "watch",
                                                            "faults"});

/// These decide the number of trainer ranks, each of which has its own part of a checkpoint.
constexpr auto kRankKeys =
    std::to_array<std::string_view>({"cluster.devices", "cluster.placement", "cluster.trainer_devices"});

/// A job that lacks a key of these, being older than it or not reading it, ran as with the key's default.
constexpr auto kDefaultedSections = std::to_array<std::string_view>({"data", "reward", "rollout", "eval"});

json::value to_json(const Node& node) {
  if (node.kind == Node::Kind::mapping) {
    json::object members;
    for (const Node& member : node.children) {
      members[member.key] = to_json(member);
    }
    return members;
  }
  if (node.kind == Node::Kind::list) {
    json::array items;
    for (const Node& item : node.children) {
      items.push_back(to_json(item));
    }
    return items;
  }
  return read_untyped(node);
}

std::string to_text(const Node* node) {
  if (node == nullptr) {
    return std::string(kAbsent);
  }
  return node->is_scalar() ? node->text : json::serialize(to_json(*node));
}

std::int64_t trainer_ranks(const Node& job) {
  const json::value cluster = to_json(job).at("cluster");
  const std::int64_t devices = cluster.at("devices").as_int64();
  if (cluster.at("placement") != "separate") {
    return devices;
  }
  return cluster.at("trainer_devices").is_null() ? devices / 2 : cluster.at("trainer_devices").as_int64();
}

void fill_defaults(const Key& section, Node& node) {
  for (const Key& key : section.keys) {
    if (find_member(node, key.name) == nullptr) {
      const Node::Kind scalar = key.fallback == kUnset ? Node::Kind::null : Node::Kind::plain;
      node.children.push_back({.kind = key.type == Type::list ? Node::Kind::list : scalar,
                               .key = std::string(key.name),
                               .text = std::string(key.fallback)});
    }
  }
}

Node read_with_defaults(const std::string& yaml) {
  Problems problems;
  Node job = read_yaml(yaml, {}, "", problems).value();
  for (const std::string_view name : kDefaultedSections) {
    if (find_member(job, name) == nullptr) {
      job.children.push_back({.kind = Node::Kind::mapping, .key = std::string(name)});
    }
    fill_defaults(*schema().find(name), *find_member(job, name));
  }
  return job;
}

OnResume verdict_on(const Key& key, const std::string& name, const Node* before, const Node* now) {
  // A checkpoint may carry samples, which cannot go on with turns if they began without, or the reverse.
  if (name == "rollout.function" && before->is_scalar() != now->is_scalar()) {
    return OnResume::refused;
  }
  if (may_change(name)) {
    return OnResume::honoured;
  }
  return key.type == Type::data_set || key.type == Type::model ? OnResume::by_content : OnResume::refused;
}

void compare(const Key& section, const std::string& path, const Node& before, const Node& now,
             std::vector<Change>& changes) {
  for (const Key& key : section.keys) {
    const std::string name = join_key(path, key.name);
    const Node* const old_value = find_member(before, key.name);
    const Node* const new_value = find_member(now, key.name);
    const bool in_both = old_value != nullptr && new_value != nullptr;
    if (in_both && key.type == Type::section) {
      compare(key, name, *old_value, *new_value, changes);
      continue;
    }
    // A key that one job lacks is newer than it, or unread because of another key, which then differs too.
    const bool differs = in_both ? to_json(*old_value) != to_json(*new_value)
                                 : key.fallback == kAbsent && old_value != new_value;
    if (differs) {
      changes.push_back(
          {name, to_text(old_value), to_text(new_value), verdict_on(key, name, old_value, new_value)});
    }
  }
}

}  // namespace

bool shapes_the_model(std::string_view key) {
  const bool is_of_samples =
      key.starts_with("reward.") || key.starts_with("rollout.") || key.starts_with("eval.");
  return is_of_samples && !key.ends_with(".timeout") && key != "reward.processes" &&
         key != "reward.concurrency" && key != "rollout.save_samples";
}

bool may_change(std::string_view key) {
  return std::ranges::any_of(
      kFreeKeys, [&](std::string_view free) { return key == free || key.substr(0, key.find('.')) == free; });
}

std::optional<std::vector<Change>> changes_between(const std::string& before, const std::string& now) try {
  const Node old_job = read_with_defaults(before);
  const Node new_job = read_with_defaults(now);
  std::vector<Change> changes;
  compare(schema(), "", old_job, new_job, changes);
  if (trainer_ranks(old_job) != trainer_ranks(new_job)) {
    for (Change& change : changes) {
      if (std::ranges::find(kRankKeys, change.key) != kRankKeys.end()) {
        change.on_resume = OnResume::refused;
      }
    }
  }
  return changes;
} catch (const std::exception&) {
  return std::nullopt;
}

}  // namespace baton::job

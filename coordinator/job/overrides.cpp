#include "coordinator/job/overrides.hpp"

#include "coordinator/job/scalars.hpp"
#include "coordinator/job/schema.hpp"
#include "coordinator/job/values.hpp"
#include "coordinator/job/yaml_reader.hpp"

namespace baton::job {
namespace {

using Kind = Node::Kind;

std::vector<std::string> split_key(const std::string& dotted) {
  require_clean_text(dotted);
  std::vector<std::string> names(1);
  for (const char c : dotted) {
    if (c == '.') {
      names.emplace_back();
    } else {
      names.back() += c;
    }
  }
  if (std::ranges::any_of(names, &std::string::empty) || dotted.starts_with('-')) {
    throw Refusal("{} is not a key. Write names with dots between them, as in schedule.steps=10",
                  quote(dotted));
  }
  if (dotted.find('[') != std::string::npos) {
    throw Refusal("an override cannot reach into a list. Replace the whole list");
  }
  if (names.size() > kMaxNesting) {
    throw Refusal("nesting is deeper than the limit of {} levels. Flatten it", kMaxNesting);
  }
  return names;
}

void assign(Node& root, const std::vector<std::string>& names, Node value) {
  Node* node = &root;
  for (const std::string& name : names) {
    if (node->kind != Kind::mapping && node->kind != Kind::null) {
      throw Refusal("{0} is {1}, which has no keys. Replace all of {0}", node->key, describe(*node));
    }
    node->kind = Kind::mapping;
    Node* const member = find_member(*node, name);
    node = member != nullptr
               ? member
               : &node->children.emplace_back(Node{.place = value.place, .key = name, .implied = true});
  }
  value.key = names.back();
  *node = std::move(value);
}

void apply_override(Node& root, const Source& source, Problems& problems) {
  const auto equals = source.name.find('=');
  if (equals == std::string::npos) {
    throw Refusal("an override needs `=`. Write key=value, as in schedule.steps=10");
  }
  const std::string key = source.name.substr(0, equals);
  const std::string text = source.name.substr(equals + 1);
  const auto names = split_key(key);
  // YAML would read this as null, but it is more often a shell variable that was never set.
  if (text.find_first_not_of(" \t") == std::string::npos) {
    throw Refusal("nothing follows `=`. Give a value, or write null");
  }
  if (auto value = read_yaml(text, source, key, problems)) {
    assign(root, names, std::move(*value));
  }
}

/// Lets one override run a user's own trainer on a job that was written for the built-in one.
void drop_replaced_trainer_settings(Node& root) {
  Node* const trainer = find_member(root, "trainer");
  const Node* const command = trainer == nullptr ? nullptr : find_member(*trainer, "command");
  if (command == nullptr || command->kind == Kind::null || !command->place.source->is_override) {
    return;
  }
  std::erase_if(trainer->children, [](const Node& setting) {
    const Key* const key = schema().find("trainer")->find(setting.key);
    return key != nullptr && key->reader != Reader::any && !setting.place.source->is_override;
  });
}

}  // namespace

void apply_overrides(Node& root, const std::vector<std::string>& overrides, const std::filesystem::path& base,
                     Problems& problems) {
  for (const std::string& text : overrides) {
    try {
      apply_override(root, {.name = text, .base = base, .is_override = true}, problems);
    } catch (const Refusal& refusal) {
      problems.add(text, "", refusal.what());
    }
  }
  drop_replaced_trainer_settings(root);
}

}  // namespace baton::job

#include "coordinator/job/json_schema.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <boost/json/serialize.hpp>
#include <cmath>

#include "coordinator/job/values.hpp"

namespace baton::job {
namespace {

namespace json = boost::json;

json::value tidy(double number) {
  return std::trunc(number) == number ? json::value(static_cast<std::int64_t>(number)) : json::value(number);
}

json::object numeric(const char* type, const Range& range) {
  json::object rules{{"type", json::array{type}},
                     {range.excludes_min ? "exclusiveMinimum" : "minimum", tidy(range.min)}};
  if (!std::isinf(range.max)) {
    rules[range.excludes_max ? "exclusiveMaximum" : "maximum"] = tidy(range.max);
  }
  return rules;
}

json::object of_type(std::initializer_list<std::string_view> names) {
  return {{"type", json::array(names.begin(), names.end())}};
}

json::object describe_key(const Key& key);

json::object members_of(const Key& section) {
  json::object members;
  json::array required;
  for (const Key& key : section.keys) {
    members[key.name] = describe_key(key);
    if (key.fallback == kRequired && !key.only_to_run) {
      required.emplace_back(key.name);
    }
  }
  json::object rules = of_type({"object", "null"});
  rules.insert({{"properties", members}, {"required", required}, {"additionalProperties", false}});
  return rules;
}

json::object rules_for(const Key& key) {
  // What YAML takes for a number or a truth value is still text where Baton wants text.
  json::object text = of_type({"string", "number", "boolean"});
  switch (key.type) {
    case Type::section:
      return members_of(key);
    case Type::list:
      return {{"type", json::array{"array", "null"}}, {"items", members_of(key)}};
    case Type::boolean:
      return of_type({"boolean"});
    case Type::integer:
      return numeric("integer", key.range);
    case Type::number:
      return numeric("number", key.range);
    case Type::duration:
    case Type::size:
      return {{"type", json::array{"string"}},
              {"pattern", fmt::format("^[-+0-9_.eE]+ *({})$", fmt::join(unit_names(key), "|"))}};
    case Type::choice:
      return {{"type", json::array{"string"}}, {"enum", json::array(key.choices.begin(), key.choices.end())}};
    case Type::command:
      return {{"type", json::array{"array"}}, {"minItems", 1}, {"items", text}};
    case Type::free_mapping:
      return of_type({"object"});
    default:
      return text;
  }
}

json::object describe_key(const Key& key) {
  json::object rules = rules_for(key);
  if (key.takes_null()) {
    rules["type"].as_array().emplace_back("null");
    if (rules.contains("enum")) {
      rules["enum"].as_array().emplace_back(nullptr);
    }
  }
  if (!key.doc.empty()) {
    rules["description"] = key.doc;
  }
  const bool is_value = !key.fallback.empty() && key.fallback != kRequired && key.fallback != kAbsent &&
                        key.fallback != kUnset && key.type != Type::new_folder;
  if (is_value) {
    rules["default"] = read_untyped({.kind = Node::Kind::plain, .text = std::string(key.fallback)});
  }
  return rules;
}

}  // namespace

std::string json_schema() {
  json::object root{{"$schema", "http://json-schema.org/draft-07/schema#"}, {"title", "A Baton job"}};
  for (const auto& [name, rule] : members_of(schema())) {
    root[name] = rule;
  }
  return json::serialize(root) + '\n';
}

}  // namespace baton::job

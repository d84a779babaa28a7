#include "coordinator/job/resolve.hpp"

#include <fmt/format.h>

#include "coordinator/job/advice.hpp"
#include "coordinator/job/values.hpp"

namespace baton::job {
namespace {

namespace json = boost::json;
using Kind = Node::Kind;

Key unneeded(Key key, Purpose purpose) {
  key.fallback = kUnset;
  if (purpose == Purpose::plan && (key.type == Type::data_set || key.type == Type::function)) {
    key.type = Type::text;
  }
  return key;
}

class Resolver {
 public:
  Resolver(const Source& defaults, Purpose purpose, Origins& origins, Problems& problems)
      : defaults_{std::make_shared<Source>(defaults)},
        purpose_(purpose),
        origins_(origins),
        problems_(problems) {}

  /// Returns nothing for a value that it refuses.
  std::optional<Resolved> read(const Key& key, const Node& node, const std::string& path) {
    try {
      if (key.type == Type::section) {
        return read_section(key, node, path);
      }
      return key.type == Type::list ? read_list(key, node, path) : read_leaf(key, node, path);
    } catch (const Refusal& refusal) {
      problems_.add(node.place.text(), path, refusal.what());
      return std::nullopt;
    }
  }

 private:
  static void require_kind(Kind kind, const Key& key, const Node& node) {
    if (node.kind != kind && node.kind != Kind::null) {
      throw Refusal("cannot be {}. Give {}", describe(node), expectation(key));
    }
  }

  Resolved read_section(const Key& section, const Node& node, const std::string& path) {
    require_kind(Kind::mapping, section, node);
    for (const Node& member : node.children) {
      if (section.find(member.key) == nullptr && !problems_.full()) {
        problems_.add(member.place.text(), join_key(path, member.key),
                      explain_unknown_key(member.key, section));
      }
    }
    Resolved result{json::object(), json::object()};
    for (const Key& key : section.keys) {
      const std::string member_path = join_key(path, key.name);
      if (auto member = key.only_to_run && purpose_ != Purpose::run
                            ? read_member(unneeded(key, purpose_), node, member_path)
                            : read_member(key, node, member_path)) {
        result.value.as_object()[key.name] = std::move(member->value);
        result.shown.as_object()[key.name] = std::move(member->shown);
      }
    }
    return result;
  }

  std::optional<Resolved> read_member(const Key& key, const Node& section, const std::string& path) {
    if (const Node* const member = find_member(section, key.name)) {
      if (!member->implied) {
        origins_.record(path, member->place.text());
      }
      return read(key, *member, path);
    }
    if (key.fallback == kRequired) {
      problems_.add(section.place.text(), path, "missing. Add the key, and give " + expectation(key));
      return std::nullopt;
    }
    if (key.fallback == kAbsent) {
      return std::nullopt;
    }
    return read(key, key.keys.empty() ? default_of(key) : Node{.place = section.place}, path);
  }

  Resolved read_list(const Key& list, const Node& node, const std::string& path) {
    require_kind(Kind::list, list, node);
    const Key item_schema{.type = Type::section, .keys = list.keys};
    Resolved result{json::array(), json::array()};
    for (std::size_t i = 0; i < node.children.size(); ++i) {
      origins_.record(item_key(path, i), node.children[i].place.text());
      // A refused item keeps its slot, so that later ones keep their numbers.
      Resolved item = read(item_schema, node.children[i], item_key(path, i)).value_or(Resolved{});
      result.value.as_array().push_back(std::move(item.value));
      result.shown.as_array().push_back(std::move(item.shown));
    }
    return result;
  }

  Resolved read_leaf(const Key& key, const Node& node, const std::string& path) {
    const bool is_free = key.type == Type::free_mapping && node.kind == Kind::mapping;
    const json::value value = is_free ? read_free(node, path) : read_value(key, node);
    const bool has_unit = (key.type == Type::duration || key.type == Type::size) && !value.is_null();
    return {value, has_unit ? json::value(json::string(node.text)) : value};
  }

  json::value read_free(const Node& node, const std::string& path) {
    if (node.kind == Kind::mapping) {
      json::object members;
      for (const Node& member : node.children) {
        members[member.key] = read_free(member, join_key(path, member.key));
      }
      return members;
    }
    if (node.kind == Kind::list) {
      json::array items;
      for (const Node& item : node.children) {
        items.push_back(read_free(item, item_key(path, items.size())));
      }
      return items;
    }
    try {
      return read_untyped(node);
    } catch (const Refusal& refusal) {
      problems_.add(node.place.text(), path, refusal.what());
      return nullptr;
    }
  }

  Node default_of(const Key& key) const {
    const std::string stem = std::filesystem::path(defaults_.source->name).stem();
    return {.kind = key.fallback == kUnset ? Kind::null : Kind::plain,
            .place = defaults_,
            .text = fmt::format(fmt::runtime(key.fallback), fmt::arg("stem", stem))};
  }

  Place defaults_;
  Purpose purpose_;
  Origins& origins_;
  Problems& problems_;
};

}  // namespace

Resolved resolve(const Node& root, const Source& defaults, Purpose purpose, Origins& origins,
                 Problems& problems) {
  return Resolver(defaults, purpose, origins, problems).read(schema(), root, "").value_or(Resolved{});
}

}  // namespace baton::job

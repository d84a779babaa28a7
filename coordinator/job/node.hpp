#pragma once

#include <fmt/core.h>

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace baton::job {

/// The job file or one override.
struct Source {
  /// The file's name as the user gave it, or the override's text.
  std::string name;
  /// The absolute folder that its paths are relative to.
  std::filesystem::path base;
  bool is_override = false;
};

struct Place {
  std::shared_ptr<const Source> source;
  /// Counted from 1, or 0 for the source as a whole.
  int line = 0;

  std::string text() const {
    return source->is_override || line == 0 ? source->name : fmt::format("{}:{}", source->name, line);
  }
};

/// A YAML value that remembers where it was written. Aliases and merge keys are already expanded.
struct Node {
  enum class Kind : std::uint8_t { null, plain, quoted, list, mapping };

  Kind kind = Kind::null;
  /// For a member of a mapping, the place of its key.
  Place place;
  std::string key;
  std::string text;
  std::vector<Node> children;
  /// True for a mapping that nobody wrote, made to hold a dotted override.
  bool implied = false;

  bool is_scalar() const { return kind == Kind::plain || kind == Kind::quoted; }
};

/// The member of a mapping with this key, or null. Constant if the mapping is.
auto* find_member(auto& mapping, std::string_view key) {
  const auto found = std::ranges::find(mapping.children, key, &Node::key);
  return found == mapping.children.end() ? nullptr : &*found;
}

inline std::string join_key(std::string_view parent, std::string_view name) {
  return fmt::format("{}{}{}", parent, parent.empty() ? "" : ".", name);
}

inline std::string item_key(std::string_view list, std::size_t index) {
  return fmt::format("{}[{}]", list, index);
}

}  // namespace baton::job

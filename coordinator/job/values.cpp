#include "coordinator/job/values.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <array>
#include <cmath>

#include "coordinator/job/advice.hpp"
#include "coordinator/job/paths.hpp"
#include "coordinator/job/problems.hpp"
#include "coordinator/job/scalars.hpp"

namespace baton::job {
namespace {

namespace json = boost::json;
using Kind = Node::Kind;

constexpr auto kDurationUnits = std::to_array<Unit>({{"ms", 1}, {"s", 1e3}, {"m", 60e3}, {"h", 3600e3}});
constexpr auto kSizeUnits = std::to_array<Unit>({{"B", 1},
                                                 {"KB", 1e3},
                                                 {"MB", 1e6},
                                                 {"GB", 1e9},
                                                 {"TB", 1e12},
                                                 {"KiB", 0x1p10},
                                                 {"MiB", 0x1p20},
                                                 {"GiB", 0x1p30},
                                                 {"TiB", 0x1p40}});

std::span<const Unit> units_of(const Key& key) {
  if (key.type == Type::duration) {
    return kDurationUnits;
  }
  return key.type == Type::size ? kSizeUnits : std::span<const Unit>();
}

std::string bound_text(const Key& key, double bound) {
  Unit largest{"", 1};
  for (const Unit& unit : units_of(key)) {
    largest = std::fmod(bound, unit.factor) == 0 ? unit : largest;
  }
  return fmt::format("{}{}", bound / largest.factor, largest.name);
}

std::string range_text(const Key& key) {
  const Range& range = key.range;
  const std::string min = bound_text(key, range.min);
  if (std::isinf(range.max)) {
    return key.type == Type::integer
               ? fmt::format("from {} to 2^63 - 1", min)
               : fmt::format("{} {}", range.excludes_min ? "above" : "of at least", min);
  }
  return fmt::format("from {}{} to {}{}", range.excludes_min ? "above " : "", min,
                     range.excludes_max ? "below " : "", bound_text(key, range.max));
}

[[noreturn]] void refuse_type(const Key& key, const Node& node) {
  throw Refusal("cannot be {}. Give {}", describe(node), expectation(key));
}

void require_in_range(const Key& key, const Node& node, double value) {
  const Range& range = key.range;
  if ((range.excludes_min ? value <= range.min : value < range.min) ||
      (range.excludes_max ? value >= range.max : value > range.max)) {
    throw Refusal("{} is out of range. Give {}", quote(node.text), expectation(key));
  }
}

void require_unambiguous(const Node& node) {
  if (has_leading_zero(node.text)) {
    throw Refusal("{} is octal to some YAML readers. Remove the leading zero", quote(node.text));
  }
}

template <class Value>
Value unquoted(const Key& key, const Node& node, std::optional<Value> parsed) {
  if (!parsed) {
    refuse_type(key, node);
  }
  if (node.kind == Kind::quoted) {
    throw Refusal("{} is text, because of its quotes. Remove them", quote(node.text));
  }
  require_unambiguous(node);
  return *parsed;
}

/// Takes 1e3 and 16.0 too, as far as a double holds whole numbers exactly.
std::optional<std::int64_t> parse_whole(std::string_view text) {
  const auto number = parse_number(text);
  const bool is_exact = number && std::trunc(*number) == *number && std::abs(*number) < 0x1p53;
  return is_exact ? static_cast<std::int64_t>(*number) : parse_integer(text);
}

double read_quantity(const Key& key, const Node& node) {
  const auto amount = parse_quantity(node.text, units_of(key));
  if (!amount) {
    throw Refusal("{} {}. Write a number and one of {}, as in {}", quote(node.text),
                  parse_number(node.text) ? "has no unit" : "is not a number with a known unit",
                  fmt::join(unit_names(key), ", "), key.type == Type::duration ? "30s" : "512MiB");
  }
  require_in_range(key, node, *amount);
  return std::round(*amount);
}

json::value read_choice(const Key& key, const Node& node) {
  if (std::ranges::find(key.choices, node.text) != key.choices.end()) {
    return json::string(node.text);
  }
  if (const auto meant = nearest(node.text, key.choices)) {
    throw Refusal("cannot be {}. Did you mean {}?", describe(node), *meant);
  }
  refuse_type(key, node);
}

json::value read_command(const Key& key, const Node& node) {
  if (node.kind != Kind::list || node.children.empty()) {
    refuse_type(key, node);
  }
  json::array words;
  for (const Node& word : node.children) {
    if (!word.is_scalar() || (words.empty() && word.text.empty())) {
      throw Refusal("word {} cannot be {}. Give text, in quotes", words.size() + 1, describe(word));
    }
    words.emplace_back(word.text);
  }
  return words;
}

void refuse_python_none(const Node& node) {
  if (node.kind == Kind::plain && node.text == "None") {
    throw Refusal("None is text in YAML. Write null, or put it in quotes");
  }
}

json::value read_scalar(const Key& key, const Node& node) {
  switch (key.type) {
    case Type::boolean:
      return unquoted(key, node, parse_boolean(node.text));
    case Type::integer: {
      const std::int64_t value = unquoted(key, node, parse_whole(node.text));
      require_in_range(key, node, static_cast<double>(value));
      return value;
    }
    case Type::number: {
      const double value = unquoted(key, node, parse_number(node.text));
      require_in_range(key, node, value);
      return value;
    }
    case Type::duration:
      return read_quantity(key, node) / 1000;
    case Type::size:
      return static_cast<std::int64_t>(read_quantity(key, node));
    case Type::choice:
      return read_choice(key, node);
    case Type::text:
      return json::string(node.text);
    case Type::free_mapping:
      refuse_type(key, node);
    default:
      if (!key.choices.empty() && node.text.find_first_of(".:") == std::string::npos) {
        return read_choice(key, node);
      }
      return json::string(resolve_path(key.type, node.text, *node.place.source));
  }
}

}  // namespace

json::value read_value(const Key& key, const Node& node) {
  if (key.takes_null()) {
    refuse_python_none(node);
    if (node.kind == Kind::null) {
      return nullptr;
    }
  }
  if (key.type == Type::command) {
    return read_command(key, node);
  }
  if (!node.is_scalar() || node.text.empty()) {
    refuse_type(key, node);
  }
  return read_scalar(key, node);
}

json::value read_untyped(const Node& node) {
  if (node.kind == Kind::null) {
    return nullptr;
  }
  if (node.kind == Kind::plain) {
    refuse_python_none(node);
    require_unambiguous(node);
    if (const auto boolean = parse_boolean(node.text)) {
      return *boolean;
    }
    if (const auto integer = parse_integer(node.text)) {
      return *integer;
    }
    if (const auto number = parse_number(node.text)) {
      return *number;
    }
  }
  return json::string(node.text);
}

std::vector<std::string_view> unit_names(const Key& key) {
  std::vector<std::string_view> names;
  std::ranges::transform(units_of(key), std::back_inserter(names), &Unit::name);
  return names;
}

std::string expectation(const Key& key) {
  switch (key.type) {
    case Type::section:
      return fmt::format("`key: value` pairs, with keys among {}", key_names(key));
    case Type::list:
      return fmt::format("a list, as in `[{{{}: ...}}]`", key.keys.front().name);
    case Type::boolean:
      return "true or false";
    case Type::integer:
      return "a whole number " + range_text(key);
    case Type::number:
      return "a number " + range_text(key);
    case Type::duration:
      return "a duration " + range_text(key);
    case Type::size:
      return "a size " + range_text(key);
    case Type::choice:
      return fmt::format("one of {}", fmt::join(key.choices, ", "));
    case Type::text:
      return "text";
    case Type::command:
      return "a list of words, as in `[python, my_loop.py]`";
    case Type::free_mapping:
      return "a mapping or null";
    case Type::file:
      return "a file";
    case Type::folder:
    case Type::new_folder:
      return "a folder";
    case Type::model:
      return "a folder with `config.json`, or a hub id";
    case Type::data_set:
      return "a file, a folder or a hub id";
    case Type::function:
      return key.choices.empty() ? "a file and a name, as in `rewards.py:score`"
                                 : fmt::format("{}, or a file and a name", fmt::join(key.choices, ", "));
  }
  std::abort();
}

std::string describe(const Node& node) {
  switch (node.kind) {
    case Kind::null:
      return "empty or null";
    case Kind::list:
      return node.children.empty() ? "an empty list" : "a list";
    case Kind::mapping:
      return "a mapping";
    default:
      return quote(node.text);
  }
}

}  // namespace baton::job

#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

namespace baton::job {

/// YAML's true, yes and on, and their opposites, in any case.
std::optional<bool> parse_boolean(std::string_view text);

/// Decimal digits, which underscores may group.
std::optional<std::int64_t> parse_integer(std::string_view text);

/// Also takes a point and an exponent. The result is finite.
std::optional<double> parse_number(std::string_view text);

/// True for a whole number such as 010, which is 8 in YAML 1.1 and 10 in YAML 1.2.
bool has_leading_zero(std::string_view text);

struct Unit {
  std::string_view name;
  double factor;
};

/// A number followed by one of `units`, times that unit's factor.
std::optional<double> parse_quantity(std::string_view text, std::span<const Unit> units);

/// Throws a Refusal unless the text can pass through JSON, YAML and a system call unchanged.
void require_clean_text(std::string_view text);

/// YAML keeps one at a plain value's edge, or before a comment, as part of the value.
void refuse_stray_no_break_space(std::string_view text);

}  // namespace baton::job

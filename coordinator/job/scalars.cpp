#include "coordinator/job/scalars.hpp"

#include <algorithm>
#include <bit>
#include <boost/json/parse.hpp>
#include <boost/json/serialize.hpp>
#include <cctype>
#include <charconv>
#include <cmath>
#include <string>

#include "coordinator/job/problems.hpp"

namespace baton::job {
namespace {

bool is_digit(char c) { return c >= '0' && c <= '9'; }

/// The text without what YAML allows in a number and std::from_chars does not.
std::string bare_digits(std::string_view text) {
  std::string bare;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const char next = i + 1 < text.size() ? text[i + 1] : ' ';
    const bool is_sign = i == 0 && text[i] == '+' && next != '-';
    const bool is_grouping = i > 0 && text[i] == '_' && is_digit(text[i - 1]) && is_digit(next);
    if (!is_sign && !is_grouping) {
      bare += text[i];
    }
  }
  return bare;
}

template <class Number>
std::optional<Number> parse_all(std::string_view text) {
  const std::string bare = bare_digits(text);
  const char* const end = bare.data() + bare.size();
  Number value{};
  const auto [stop, error] = std::from_chars(bare.data(), end, value);
  return error == std::errc{} && stop == end && std::isfinite(value) ? std::optional(value) : std::nullopt;
}

/// Such as U+FFFF, in valid UTF-8. The YAML library writes another character in its place.
bool has_noncharacter(std::string_view text) {
  std::uint32_t code = 0;
  int bytes_left = 0;
  for (const unsigned char byte : text) {
    const int marks = std::countl_one(byte);
    code = (marks == 1 ? code << 6U : 0) | (byte & (0x7FU >> marks));
    bytes_left = marks == 1 ? bytes_left - 1 : marks - 1;
    if (bytes_left == 0 && ((code & 0xFFFEU) == 0xFFFEU || (code >= 0xFDD0 && code <= 0xFDEF))) {
      return true;
    }
  }
  return false;
}

}  // namespace

std::optional<bool> parse_boolean(std::string_view text) {
  std::string word(text);
  std::ranges::transform(word, word.begin(), [](unsigned char c) { return std::tolower(c); });
  if (word == "true" || word == "yes" || word == "on") {
    return true;
  }
  if (word == "false" || word == "no" || word == "off") {
    return false;
  }
  return std::nullopt;
}

std::optional<std::int64_t> parse_integer(std::string_view text) { return parse_all<std::int64_t>(text); }

std::optional<double> parse_number(std::string_view text) { return parse_all<double>(text); }

bool has_leading_zero(std::string_view text) {
  const auto value = parse_integer(text);
  return value && *value != 0 && text[text.find_first_not_of("+-")] == '0';
}

std::optional<double> parse_quantity(std::string_view text, std::span<const Unit> units) {
  const auto number_end = text.find_last_of("0123456789.") + 1;
  const auto unit_start = std::min(text.find_first_not_of(' ', number_end), text.size());
  const auto number = parse_number(text.substr(0, number_end));
  const auto unit = std::ranges::find(units, text.substr(unit_start), &Unit::name);
  return number && unit != units.end() ? std::optional(*number * unit->factor) : std::nullopt;
}

void require_clean_text(std::string_view text) {
  boost::system::error_code error;
  boost::json::parse(boost::json::serialize(boost::json::string_view(text)), error);
  if (error || text.find('\0') != std::string_view::npos) {
    throw Refusal("{} is not UTF-8 text. Save it as UTF-8", quote(text));
  }
  if (has_noncharacter(text)) {
    throw Refusal("{} has a Unicode noncharacter. Remove it", quote(text));
  }
}

void refuse_stray_no_break_space(std::string_view text) {
  if (text.starts_with("\u00A0") || text.ends_with("\u00A0") ||
      text.find("\u00A0#") != std::string_view::npos) {
    throw Refusal(
        "the value has a no-break space (U+00A0). Retype it as an ordinary space, or put the value in "
        "quotes");
  }
}

}  // namespace baton::job

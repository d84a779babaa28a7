#include "coordinator/job/syntax.hpp"

#include <fmt/core.h>

#include <optional>
#include <string_view>

namespace baton::job {
namespace {

/// The parser often notices a slip only on the next line that is neither blank nor a comment.
constexpr int kSuspectLines = 2;

bool has_code(std::string_view line) {
  const auto first = line.find_first_not_of(" \t");
  return first != std::string_view::npos && line[first] != '#';
}

std::optional<std::string_view> slip_in(std::string_view line) {
  const std::string_view indent = line.substr(0, line.find_first_not_of(" \t"));
  const std::string_view code = line.substr(indent.size(), line.find('#') - indent.size());
  if (indent.find('\t') != std::string_view::npos) {
    return "is indented with a tab. Indent with spaces";
  }
  if (code.find("\u00A0") != std::string_view::npos) {
    return "has a no-break space (U+00A0). Retype it as an ordinary space";
  }
  if (code.starts_with("```")) {
    return "is a Markdown fence. Remove it";
  }
  const auto name_end = code.find_first_not_of("abcdefghijklmnopqrstuvwxyz_0123456789");
  if (name_end < code.size() && name_end + 1 < code.size() && code[name_end] == ':' &&
      code[name_end + 1] != ' ' && code[name_end + 1] != '\t') {
    return "has no space after its colon. Write `key: value`";
  }
  return std::nullopt;
}

}  // namespace

std::string explain_syntax_error(std::span<const std::string> lines, const std::string& complaint) {
  int suspects = 0;
  for (std::size_t number = lines.size(); number > 0 && suspects < kSuspectLines; --number) {
    suspects += has_code(lines[number - 1]) ? 1 : 0;
    if (const auto slip = slip_in(lines[number - 1])) {
      return fmt::format("not valid YAML: line {} {}", number, *slip);
    }
  }
  return fmt::format(
      "not valid YAML ({}). Check the indentation, brackets and quotes here and above, and put a value that "
      "holds `: ` or starts with a symbol in quotes",
      complaint);
}

}  // namespace baton::job

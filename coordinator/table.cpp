#include "coordinator/table.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

namespace baton::coordinator {

std::string wrap(std::string line, std::size_t indent) {
  constexpr std::size_t kWidth = 100;
  const std::size_t space = line.rfind(' ', kWidth);
  if (line.size() <= kWidth || space == std::string::npos || space <= indent) {
    return line;
  }
  return line.substr(0, space) + '\n' + wrap(std::string(indent, ' ') + line.substr(space + 1), indent);
}

std::string format_table(const std::vector<Row>& rows, std::string_view alignments) {
  std::vector<std::size_t> widths(alignments.size());
  for (const Row& row : rows) {
    std::ranges::transform(row, widths, widths.begin(), [](const std::string& cell, std::size_t width) {
      return std::max(cell.size(), width);
    });
  }
  std::vector<std::string> lines;
  for (const Row& row : rows) {
    std::string line;
    std::size_t last_column = 0;
    for (std::size_t column = 0; column < row.size(); ++column) {
      last_column = line.size() + 2;
      line += alignments[column] == '<' ? fmt::format("  {:<{}}", row[column], widths[column])
                                        : fmt::format("  {:>{}}", row[column], widths[column]);
    }
    lines.push_back(wrap(line.erase(line.find_last_not_of(' ') + 1), last_column));
  }
  return fmt::to_string(fmt::join(lines, "\n"));
}

std::string format_ids(std::span<const std::uint64_t> ids) {
  std::vector<std::string> runs;
  for (std::size_t first = 0, last = 0; first < ids.size(); first = ++last) {
    while (last + 1 < ids.size() && ids[last + 1] == ids[last] + 1) {
      ++last;
    }
    runs.push_back(first == last ? fmt::to_string(ids[first]) : fmt::format("{}-{}", ids[first], ids[last]));
  }
  return ids.empty() ? "none" : abridge(std::move(runs), ", ");
}

std::string abridge(std::vector<std::string> items, std::string_view separator) {
  if (items.size() > 4) {
    items = {items[0], items[1], "...", items.back()};
  }
  return fmt::to_string(fmt::join(items, separator));
}

}  // namespace baton::coordinator

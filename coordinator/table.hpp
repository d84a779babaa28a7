#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace baton::coordinator {

using Row = std::vector<std::string>;

/// Breaks a long line at spaces, and indents the lines that follow.
std::string wrap(std::string line, std::size_t indent);

/// Indented lines with the columns aligned. `alignments` has '<' or '>' for each column. Only the last wraps.
std::string format_table(const std::vector<Row>& rows, std::string_view alignments);

/// Ascending numbers in a few characters, such as "0-7", "0, 4, ..., 252" or "0-2, 5".
std::string format_ids(std::span<const std::uint64_t> ids);

/// Joins the items, with "..." for the middle of a long list.
std::string abridge(std::vector<std::string> items, std::string_view separator);

}  // namespace baton::coordinator

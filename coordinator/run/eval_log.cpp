#include "coordinator/run/eval_log.hpp"

#include <fcntl.h>

#include <charconv>

#include "coordinator/run/rows.hpp"

namespace baton::coordinator {
namespace {

constexpr std::string_view kEvalRowStart = R"({"version": )";

/// -1 for a row that is not Baton's.
int version_in(std::string_view row) {
  int version = -1;
  if (row.starts_with(kEvalRowStart)) {
    std::from_chars(row.data() + kEvalRowStart.size(), row.data() + row.size(), version);
  }
  return version;
}

/// A row's version and set.
std::string heading_of(protocol::Version version, const std::string& set) {
  std::string row = eval_row({version, set, {}});
  row.pop_back();
  return row;
}

}  // namespace

bool may_be_eval_log(const std::filesystem::path& path) {
  if (!std::filesystem::exists(path)) {
    return true;
  }
  constexpr std::size_t kHeadingBytes = 64;
  const std::string start = File(path, O_RDONLY).read(0, kHeadingBytes);
  std::string heading = heading_of(protocol::Version{std::max(0, version_in(start))}, "");
  heading.pop_back();
  // A killed run may have torn the first row.
  return start.starts_with(heading) || heading.starts_with(start);
}

void EvalLog::append(const core::EvalRecord& record) {
  const std::string heading = heading_of(record.version, record.set);
  std::vector<std::string> rows;
  read_backwards(path_, [&](std::string_view row) {
    const bool is_of_version = version_in(row) == format_as(record.version);
    if (is_of_version) {
      rows.emplace(rows.begin(), row);
    }
    return is_of_version;
  });
  if (std::erase_if(rows, [&](const std::string& row) { return row.starts_with(heading); }) > 0) {
    drop_from(record.version);
    for (const std::string& row : rows) {
      log_.append(row);
    }
  }
  log_.append(eval_row(record));
}

void EvalLog::drop_from(protocol::Version first) {
  std::uint64_t kept = log_.size();
  read_backwards(path_, [&](std::string_view row) {
    const bool goes = version_in(row) >= format_as(first);
    kept -= goes ? row.size() + 1 : 0;
    return goes;
  });
  log_.cut_to(kept);
}

}  // namespace baton::coordinator

#pragma once

#include <functional>

#include "coordinator/run/files.hpp"

namespace baton::coordinator {

/// A file of whole lines.
class Log {
 public:
  /// Creates the file, or drops a last line that a killed run left torn.
  explicit Log(const std::filesystem::path& path);

  /// Writes all of the line, or throws and leaves none of it.
  void append(const std::string& line);
  /// `bytes` is at the end of a line.
  void cut_to(std::uint64_t bytes);
  void sync() const { file_.sync(); }
  std::uint64_t size() const { return size_; }

 private:
  File file_;
  std::uint64_t size_;
};

/// Visits a log's whole lines from the last, for as long as `visit` returns true. An absent log has none.
void read_backwards(const std::filesystem::path& path, const std::function<bool(std::string_view)>& visit);

}  // namespace baton::coordinator

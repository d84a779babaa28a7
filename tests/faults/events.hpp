#pragma once

#include <cstdint>
#include <filesystem>
#include <ostream>
#include <span>
#include <string>
#include <vector>

namespace baton::faults {

/// A row of events.jsonl. Asking for a field that it lacks throws.
struct Event {
  double t;
  std::string kind;
  std::string line;

  std::int64_t number(const char* field) const;
  std::string text(const char* field) const;
  std::vector<std::uint64_t> numbers(const char* field) const;
  /// Whether it is of this kind, and has all the fields of the JSON object `fields`.
  bool is(std::string_view wanted, const std::string& fields = "{}") const;

  friend std::ostream& operator<<(std::ostream& out, const Event& event) { return out << event.line; }
};

using Events = std::vector<Event>;

Events select(std::span<const Event> events, std::string_view kind, const std::string& fields = "{}");

/// Follows a log while it is written.
class EventLog {
 public:
  explicit EventLog(std::filesystem::path file) : file_(std::move(file)) {}

  /// Every whole line so far.
  const Events& read();

 private:
  std::filesystem::path file_;
  std::streamoff consumed_ = 0;
  Events events_;
};

}  // namespace baton::faults

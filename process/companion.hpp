#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <vector>

namespace baton::process {

/// A process that this one exchanges lines with, through a socket that is its standard input. Made before
/// Children, it is none of those.
class Companion {
 public:
  /// Throws std::system_error if the program cannot be started.
  explicit Companion(const std::vector<std::string>& arguments);
  ~Companion();
  Companion(const Companion&) = delete;
  Companion& operator=(const Companion&) = delete;

  void say(const std::string& line) const;
  void say_no_more() const;
  /// Nothing once it has left, or has been silent for so long, or if a signal comes.
  std::optional<std::string> listen(std::chrono::milliseconds limit) const;

 private:
  int socket_;
};

}  // namespace baton::process

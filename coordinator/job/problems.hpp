#pragma once

#include <fmt/core.h>

#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "coordinator/job/origins.hpp"

namespace baton::job {

/// What is wrong with one value, thrown by code that does not know the value's key and place.
class Refusal : public std::runtime_error {
 public:
  template <class... Args>
  explicit Refusal(fmt::format_string<Args...> message, Args&&... args)
      : std::runtime_error(fmt::format(message, std::forward<Args>(args)...)) {}
};

/// Gathers problems, so that one run reports them all.
class Problems {
 public:
  /// `key` is empty for a problem with the whole file or override.
  void add(std::string_view place, std::string_view key, std::string_view message);
  bool empty() const { return lines_.empty(); }
  /// Whether further problems go unreported.
  bool full() const;
  BadInput error() const;

 private:
  std::vector<std::string> lines_;
};

std::string problem_line(std::string_view place, std::string_view key, std::string_view message);

/// A user's text in quotes, cut short if it is long, with invisible characters spelt out.
std::string quote(std::string_view text);

}  // namespace baton::job

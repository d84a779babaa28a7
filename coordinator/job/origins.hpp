#pragma once

#include <map>
#include <stdexcept>
#include <string>
#include <string_view>

namespace baton::job {

/// what() has one line per problem: "FILE:LINE: key: what is wrong. Suggestion". For a key that an override
/// set, the override's text stands in for the file and line.
class BadInput : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// Where each key was written. Keys are dotted, and a list's items are numbered: "faults[0].at".
class Origins {
 public:
  Origins() = default;
  explicit Origins(std::string file) : file_(std::move(file)) {}

  void record(std::string dotted_key, std::string place);
  bool was_written(std::string_view dotted_key) const;

  /// For a key that took its default, the place of the nearest enclosing key, or else the file.
  const std::string& place_of(std::string_view dotted_key) const;

  /// Reports a fault that is found after loading, such as a model that the hub does not have.
  BadInput blame(std::string_view dotted_key, std::string_view message) const;

 private:
  std::string file_;
  std::map<std::string, std::string, std::less<>> places_;
};

}  // namespace baton::job

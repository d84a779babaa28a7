#pragma once

#include <optional>
#include <string>
#include <vector>

namespace baton::job {

/// What a resume makes of a key that has changed.
enum class OnResume {
  honoured,
  refused,
  /// The key is a path. It may change where what it points to is the same.
  by_content,
};

struct Change {
  std::string key;
  std::string before;
  std::string now;
  OnResume on_resume;
};

/// Compares two jobs, each as in LoadedJob::yaml. Returns nothing if `before` is no such text.
std::optional<std::vector<Change>> changes_between(const std::string& before, const std::string& now);

/// Whether a key that may change would have given another model, or other results of it.
bool shapes_the_model(std::string_view key);

/// Whether a resume honours any value of the key.
bool may_change(std::string_view key);

}  // namespace baton::job

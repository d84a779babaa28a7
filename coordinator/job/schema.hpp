#pragma once

#include <cstdint>
#include <limits>
#include <string>
#include <string_view>
#include <vector>

namespace baton::job {

enum class Type : std::uint8_t {
  section,
  /// A list of sections.
  list,
  boolean,
  integer,
  number,
  duration,
  size,
  choice,
  text,
  command,
  free_mapping,
  file,
  folder,
  /// A folder that need not exist yet.
  new_folder,
  model,
  /// A file, a folder or a hub id, and perhaps a range of its rows.
  data_set,
  function,
};

/// In milliseconds for a duration, and in bytes for a size.
struct Range {
  double min = 0;
  double max = std::numeric_limits<double>::infinity();
  bool excludes_min = false;
  bool excludes_max = false;
};

/// The trainer that reads a key. Under any other, the key is refused.
enum class Reader : std::uint8_t { any, built_in, adamw };

inline constexpr int kMaxDevices = 2048;
/// In a step, and in flight.
inline constexpr int kMaxPrompts = 65'536;

/// Defaults that are not a value.
inline constexpr std::string_view kRequired = "required";
inline constexpr std::string_view kUnset = "null";
inline constexpr std::string_view kAbsent = "absent";

struct Key {
  std::string_view name;
  Type type;
  /// As it would be written in a file, where {stem} stands for the job file's name.
  std::string_view fallback;
  std::string_view doc;
  Range range;
  /// For a function, the names of those that are built in.
  std::vector<std::string_view> choices;
  /// Whether null is a value for a key whose default is another.
  bool nullable = false;
  Reader reader = Reader::any;
  /// Whether a service does without the key, and a plan also without the file that it names.
  bool only_to_run = false;
  std::vector<Key> keys;

  const Key* find(std::string_view member) const;
  bool takes_null() const { return nullable || fallback == kUnset; }
};

/// The one description of a job file. Checks, defaults, the reference page and the JSON Schema come from it.
const Key& schema();

}  // namespace baton::job

#include "coordinator/job/paths.hpp"

#include <array>
#include <cctype>
#include <cstdlib>

#include "coordinator/job/advice.hpp"
#include "coordinator/job/problems.hpp"
#include "coordinator/job/scalars.hpp"

namespace baton::job {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kLongestHubName = 96;
constexpr auto kDataExtensions = std::to_array<std::string_view>(
    {".jsonl", ".json", ".ndjson", ".gz", ".parquet", ".pq", ".arrow", ".csv", ".txt"});

fs::path expand_home(const std::string& text) {
  if (text != "~" && !text.starts_with("~/")) {
    return text;
  }
  const char* const home = std::getenv("HOME");
  if (home == nullptr || *home == '\0') {
    throw Refusal("~ needs the variable HOME, which is not set. Write the folder out");
  }
  return home + text.substr(1);
}

/// For a path that does not exist: a folder would otherwise be created under this very name.
void refuse_shell_and_editor_marks(const std::string& text) {
  if (text.starts_with('$') || text.find("/$") != std::string::npos || text.find("${") != std::string::npos) {
    throw Refusal(
        "{} has a variable, and a job expands none. Write it out, or let the shell expand an override",
        quote(text));
  }
  if (text.starts_with("“") || text.starts_with("‘")) {
    throw Refusal("{} is in curly quotes. Use straight ones", quote(text));
  }
}

/// Follows links among the folders, so that ".." means what it does to the system, but keeps the last name:
/// a file in a download cache is a link to a blob with no extension.
fs::path locate(const std::string& text, const Source& source) {
  const fs::path joined = source.base / expand_home(text);
  fs::path path = (fs::weakly_canonical(joined.parent_path()) / joined.filename()).lexically_normal();
  require_clean_text(path.native());
  if (!fs::exists(path)) {
    refuse_shell_and_editor_marks(text);
  }
  return path.has_filename() ? path : path.parent_path();
}

std::string relative_to(const Source& source) {
  return source.is_override ? "A path in an override is relative to the current folder"
                            : "A path in a job file is relative to that file";
}

std::optional<std::string> similar_neighbour(const fs::path& path) {
  std::vector<std::string> names;
  std::error_code unreadable;
  for (const auto& entry : fs::directory_iterator(path.parent_path(), unreadable)) {
    names.push_back(entry.path().filename());
  }
  const auto found =
      nearest(path.filename().native(), std::vector<std::string_view>(names.begin(), names.end()));
  return found ? std::optional<std::string>(*found) : std::nullopt;
}

fs::path existing(const std::string& text, const Source& source, Type type) {
  fs::path path = locate(text, source);
  if (!fs::exists(path)) {
    if (const auto meant = similar_neighbour(path)) {
      throw Refusal("{} does not exist. Did you mean {}?", quote(path.native()), quote(*meant));
    }
    throw Refusal("{} does not exist. {}", quote(path.native()),
                  fs::path(text).is_absolute() ? "Check its spelling" : relative_to(source));
  }
  if (type == Type::file ? !fs::is_regular_file(path) : !fs::is_directory(path)) {
    throw Refusal("{0} is not a {1}. Name a {1}", quote(path.native()),
                  type == Type::file ? "file" : "folder");
  }
  return path;
}

bool is_hub_name(std::string_view name) {
  const auto is_word = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
  return !name.empty() && name.size() <= kLongestHubName && is_word(name.front()) && is_word(name.back()) &&
         std::ranges::all_of(name, [&](char c) { return is_word(c) || c == '-' || c == '.'; }) &&
         name.find("--") == std::string_view::npos && name.find("..") == std::string_view::npos;
}

bool is_hub_id(std::string_view text) {
  const auto slash = text.find('/');
  return is_hub_name(text.substr(0, slash)) &&
         (slash == std::string_view::npos || is_hub_name(text.substr(slash + 1)));
}

std::string resolve_model(const std::string& text, const Source& source) {
  const fs::path path = locate(text, source);
  if (!fs::exists(path)) {
    if (is_hub_id(text)) {
      return text;
    }
    throw Refusal("{} is not a hub id (owner/name), and the folder {} does not exist. {}", quote(text),
                  quote(path.native()), relative_to(source));
  }
  if (!fs::is_regular_file(path / "config.json")) {
    throw Refusal("{} is not a folder with a config.json. Name the folder that save_pretrained wrote",
                  quote(path.native()));
  }
  return path;
}

bool is_row_bound(std::string_view text) {
  if (text.size() > 1 && text.starts_with('-')) {
    text.remove_prefix(1);
  }
  return std::ranges::all_of(text, [](unsigned char c) { return std::isdigit(c) != 0; });
}

/// The "@[start:end]" at the end of the text, or nothing.
std::string_view row_range_of(std::string_view text) {
  const auto start = text.rfind("@[");
  if (start == std::string_view::npos || !text.ends_with(']')) {
    return {};
  }
  const std::string_view bounds = text.substr(start + 2, text.size() - start - 3);
  const auto colon = bounds.find(':');
  if (colon == std::string_view::npos || !is_row_bound(bounds.substr(0, colon)) ||
      !is_row_bound(bounds.substr(colon + 1))) {
    throw Refusal("{} is not a range of rows. Write it as @[0:1000]", quote(text.substr(start)));
  }
  return text.substr(start);
}

/// A mistyped path often has the form of a hub id, and should not be sent to the hub.
bool is_hub_data_set(const std::string& text, const fs::path& path) {
  return is_hub_id(text) && text.find('/') != std::string::npos && !fs::exists(path.parent_path()) &&
         std::ranges::count(kDataExtensions, path.extension().native()) == 0;
}

std::string resolve_data_set(const std::string& text, const Source& source) {
  const std::string rows(fs::exists(locate(text, source)) ? "" : row_range_of(text));
  const std::string whole = text.substr(0, text.size() - rows.size());
  const fs::path path = locate(whole, source);
  if (is_hub_data_set(whole, path)) {
    return text;
  }
  return existing(whole, source, fs::is_directory(path) ? Type::folder : Type::file).native() + rows;
}

bool is_python_name(std::string_view name) {
  return !name.empty() && std::isdigit(static_cast<unsigned char>(name.front())) == 0 &&
         std::ranges::all_of(name,
                             [](unsigned char c) { return std::isalnum(c) != 0 || c == '_' || c > 127; });
}

std::string resolve_function(const std::string& text, const Source& source) {
  const auto colon = text.rfind(':');
  const std::string file = text.substr(0, colon);
  if (colon == std::string::npos || !file.ends_with(".py") || !is_python_name(text.substr(colon + 1))) {
    throw Refusal("{} does not name a Python file and a function. Write it as rewards.py:score", quote(text));
  }
  return existing(file, source, Type::file).native() + text.substr(colon);
}

}  // namespace

std::string resolve_path(Type type, const std::string& text, const Source& source) {
  try {
    switch (type) {
      case Type::model:
        return resolve_model(text, source);
      case Type::data_set:
        return resolve_data_set(text, source);
      case Type::function:
        return resolve_function(text, source);
      case Type::new_folder:
        return fs::exists(locate(text, source)) ? existing(text, source, Type::folder) : locate(text, source);
      default:
        return existing(text, source, type);
    }
  } catch (const fs::filesystem_error& error) {
    throw Refusal("cannot look up {} ({}). Check the path", quote(text), error.code().message());
  }
}

}  // namespace baton::job

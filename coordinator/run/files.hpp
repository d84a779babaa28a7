#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

// Whatever fails here throws a std::system_error that names the file.
namespace baton::coordinator {

/// An open file or folder, which no child inherits.
class File {
 public:
  /// `flags` are those of open(2).
  File(std::filesystem::path path, int flags);
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File();

  void write(std::string_view text) const;
  /// Shorter than `bytes` only at the end of the file.
  std::string read(std::uint64_t offset, std::size_t bytes) const;
  void sync() const;
  void truncate(std::uint64_t bytes) const;
  std::uint64_t size() const;
  int descriptor() const { return descriptor_; }

 private:
  [[noreturn]] void fail(std::string_view verb) const;

  std::filesystem::path path_;
  int descriptor_;
};

/// Nothing if there is no such file.
std::optional<std::string> read_text(const std::filesystem::path& file);

/// Makes a file's content, or the names in a folder, outlast a power cut.
void sync_path(const std::filesystem::path& path);

/// Where a file is written before it takes its name.
std::filesystem::path draft_of(const std::filesystem::path& file);

enum class Durability { synced, cached };

/// A reader finds the old content or the new, whenever this process dies.
void replace_file(const std::filesystem::path& file, std::string_view text, Durability durability);

}  // namespace baton::coordinator

#pragma once

#include <filesystem>

#include "process/janitor.hpp"

namespace baton::process {

/// A new folder that only this user can enter, so that no one else reaches the sockets in it.
/// Its janitor removes it, and ends the job's processes, also if this process is killed.
class SocketFolder {
 public:
  SocketFolder();
  SocketFolder(const SocketFolder&) = delete;
  SocketFolder& operator=(const SocketFolder&) = delete;
  ~SocketFolder();

  const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
  Janitor janitor_{path_};
};

}  // namespace baton::process

#pragma once

#include <filesystem>

#include "coordinator/core/hardware.hpp"
#include "process/janitor.hpp"

namespace baton::coordinator {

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
  process::Janitor janitor_{path_};
};

/// A program that is installed beside this one.
std::filesystem::path sibling_program(std::string_view name);

core::Machine inspect_machine(const SocketFolder& sockets);

}  // namespace baton::coordinator

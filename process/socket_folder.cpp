#include "process/socket_folder.hpp"

#include <cstdlib>

namespace baton::process {
namespace {

std::filesystem::path make_socket_folder() {
  // A socket's path has at most 107 bytes, which rules out the run folder and TMPDIR.
  std::string name = "/tmp/baton-XXXXXX";
  if (::mkdtemp(name.data()) == nullptr) {
    throw std::system_error(errno, std::generic_category(), "cannot make a folder for sockets in /tmp");
  }
  return name;
}

}  // namespace

SocketFolder::SocketFolder() : path_(make_socket_folder()) {}

SocketFolder::~SocketFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

}  // namespace baton::process

#include "process/socket_folder.hpp"

#include "process/new_folder.hpp"

namespace baton::process {

// A socket's path has at most 107 bytes, which rules out the run folder and TMPDIR.
SocketFolder::SocketFolder() : path_(make_new_folder("/tmp/baton")) {}

SocketFolder::~SocketFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

}  // namespace baton::process

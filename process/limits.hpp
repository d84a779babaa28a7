#pragma once

#include <sys/resource.h>

#include <algorithm>

namespace baton::process {

/// Raises the usual limit of 1,024, as far as is allowed. Children inherit it.
inline void allow_open_files(rlim_t count = RLIM_INFINITY) {
  rlimit files{};
  ::getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = std::max(files.rlim_cur, std::min(count, files.rlim_max));
  ::setrlimit(RLIMIT_NOFILE, &files);
}

}  // namespace baton::process

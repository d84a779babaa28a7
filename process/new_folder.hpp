#pragma once

#include <cstdlib>
#include <filesystem>
#include <string>
#include <system_error>

namespace baton::process {

/// Makes a folder that only this user can enter, named `prefix` and a random ending.
inline std::filesystem::path make_new_folder(const std::filesystem::path& prefix) {
  std::string name = prefix.string() + "-XXXXXX";
  if (::mkdtemp(name.data()) == nullptr) {
    throw std::system_error(errno, std::generic_category(),
                            "cannot make a folder in " + prefix.parent_path().string());
  }
  return name;
}

}  // namespace baton::process

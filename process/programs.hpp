#pragma once

#include <filesystem>
#include <string_view>

namespace baton::process {

/// A program that is installed beside this one.
inline std::filesystem::path sibling_program(std::string_view name) {
  return std::filesystem::read_symlink("/proc/self/exe").parent_path() / name;
}

}  // namespace baton::process

#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

namespace baton::process {

/// A program that is installed beside this one.
inline std::filesystem::path sibling_program(std::string_view name) {
  return std::filesystem::read_symlink("/proc/self/exe").parent_path() / name;
}

/// For exec. It points into the arguments.
inline std::vector<char*> argv_of(const std::vector<std::string>& arguments) {
  std::vector<char*> pointers;
  pointers.reserve(arguments.size() + 1);
  for (const std::string& argument : arguments) {
    pointers.push_back(const_cast<char*>(argument.c_str()));
  }
  pointers.push_back(nullptr);
  return pointers;
}

inline std::system_error cannot_start(const std::string& program, int error) {
  return {error, std::generic_category(), "cannot start '" + program + "'"};
}

}  // namespace baton::process

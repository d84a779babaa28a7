#include "tests/fuzz/targets.hpp"

#include <fstream>
#include <map>
#include <stdexcept>

namespace baton::fuzz {

Target target_named(std::string_view name) {
  const std::map<std::string_view, Target> targets{
      {"wire", wire_target()}, {"job", job_target()}, {"weights", weights_target()}};
  return targets.at(name);
}

void require(bool kept, std::string_view promise) {
  if (!kept) {
    throw std::logic_error("broken promise: " + std::string(promise));
  }
}

Inputs split(std::string_view input, char separator) {
  Inputs parts(1);
  for (const char byte : input) {
    if (byte == separator) {
      parts.emplace_back();
    } else {
      parts.back() += byte;
    }
  }
  return parts;
}

std::string contents_of(const std::filesystem::path& file) {
  std::string text(std::filesystem::file_size(file), '\0');
  std::ifstream(file, std::ios::binary).read(text.data(), std::ssize(text));
  return text;
}

}  // namespace baton::fuzz

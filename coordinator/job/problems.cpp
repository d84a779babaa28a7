#include "coordinator/job/problems.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

namespace baton::job {
namespace {

constexpr std::size_t kMaxProblemsShown = 50;
constexpr std::size_t kMaxBytesShown = 300;

std::string shorten(std::string_view text) {
  if (text.size() <= kMaxBytesShown) {
    return std::string(text);
  }
  // A cut inside a UTF-8 sequence would make the whole message undecodable.
  std::size_t end = kMaxBytesShown;
  while (end > 0 && (static_cast<unsigned char>(text[end]) & 0xC0U) == 0x80U) {
    --end;
  }
  return fmt::format("{}...", text.substr(0, end));
}

}  // namespace

void Problems::add(std::string_view place, std::string_view key, std::string_view message) {
  if (!full()) {
    lines_.push_back(problem_line(place, shorten(key), message));
    std::ranges::replace_if(lines_.back(), [](unsigned char c) { return c < ' '; }, ' ');
  }
}

bool Problems::full() const { return lines_.size() == kMaxProblemsShown; }

BadInput Problems::error() const {
  return BadInput{
      fmt::format("{}{}", fmt::join(lines_, "\n"), full() ? "\nThere may be more problems." : "")};
}

std::string problem_line(std::string_view place, std::string_view key, std::string_view message) {
  return fmt::format("{}: {}{}{}", place, key, key.empty() ? "" : ": ", message);
}

std::string quote(std::string_view text) { return fmt::format("{:?}", shorten(text)); }

}  // namespace baton::job

#include "process/lineage.hpp"

#include <sys/resource.h>

#include <random>

namespace baton::process {
namespace {

// From the top, a mark has the bits 01, 34 random ones, and a branch's number for each of two generations.
constexpr std::uint64_t kRadix = Lineage::kBranches + 1;
constexpr std::uint64_t kLowest = std::uint64_t{1} << 62;

}  // namespace

Lineage Lineage::fresh() {
  std::random_device entropy;
  const std::uint64_t mark = std::uniform_int_distribution(kLowest, 2 * kLowest - 1)(entropy);
  return Lineage(mark - mark % (kRadix * kRadix));
}

std::optional<Lineage> Lineage::of(pid_t pid) {
  rlimit limit{};
  if (::prlimit(pid, RLIMIT_LOCKS, nullptr, &limit) != 0 || limit.rlim_cur / kLowest != 1) {
    return std::nullopt;
  }
  return Lineage(limit.rlim_cur);
}

bool Lineage::is_above(Lineage other) const {
  return other.mark_ > mark_ && other.mark_ - mark_ < step() * kRadix;
}

void Lineage::adopt() const {
  // Where a hard limit forbids the mark, descendants are still found through their parents.
  const rlimit limit{mark_, RLIM_INFINITY};
  ::setrlimit(RLIMIT_LOCKS, &limit);
}

std::uint64_t Lineage::step() const {
  if (mark_ % kRadix != 0) {
    return 0;
  }
  return mark_ % (kRadix * kRadix) != 0 ? 1 : kRadix;
}

}  // namespace baton::process

#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>

namespace baton::process {

/// A mark that says whose descendant a process is: a job's, one of its children's, or one of theirs.
///
/// It is kept in the soft RLIMIT_LOCKS, which Linux does not enforce. Unlike a parent, a process group or a
/// variable in the environment, that survives a double fork, setsid and `env -i`.
class Lineage {
 public:
  /// Branches are numbered from 1 to this.
  static constexpr int kBranches = (1 << 14) - 1;

  /// One that no process bears yet.
  static Lineage fresh();
  /// Nothing for a process that bears none, is another user's or is gone.
  static std::optional<Lineage> of(pid_t pid);

  bool can_branch() const { return step() > 0; }
  Lineage branch(int number) const { return Lineage(mark_ + step() * static_cast<std::uint64_t>(number)); }
  /// Whether `other` is one of its branches, or one of theirs.
  bool is_above(Lineage other) const;

  /// Marks this process, and so all that it starts from now on.
  void adopt() const;

  bool operator==(const Lineage&) const = default;

 private:
  explicit Lineage(std::uint64_t mark) : mark_(mark) {}

  /// The distance between the marks of its branches.
  std::uint64_t step() const;

  std::uint64_t mark_;
};

}  // namespace baton::process

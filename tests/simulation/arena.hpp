#pragma once

#include <array>

#include "tests/simulation/disk.hpp"

namespace baton::simulation {

/// What an engine rank really computes from. Anything but the right steps in the right order leaves garbage.
class Arena {
 public:
  Arena(bool needs_restore, bool needs_finalize)
      : needs_restore_(needs_restore), needs_finalize_(needs_finalize) {}

  Weights weights() const { return needs_finalize_ == finalized_ ? content_ : kGarbage; }
  /// By the source's own digest.
  Weights sent() const { return sent_; }
  bool is_covered() const { return covered_; }

  void restore() { finalized_ = false; }

  void begin_copy() {
    content_ = kGarbage;
    covered_ = false;
  }

  void end_copy(Weights sent) {
    sent_ = sent;
    content_ = needs_restore_ && finalized_ ? kGarbage : sent;
    covered_ = true;
    finalized_ = false;
  }

  void finalize() { finalized_ = true; }
  void flip_a_bit() { content_ ^= 1U; }
  void discard() { *this = {needs_restore_, needs_finalize_}; }

 private:
  static constexpr Weights kGarbage = 0xbad;

  bool needs_restore_;
  bool needs_finalize_;
  Weights content_ = kGarbage;
  Weights sent_ = 0;
  bool covered_ = false;
  bool finalized_ = false;
};

/// The second is used only as a shadow.
using Arenas = std::array<Arena, 2>;

}  // namespace baton::simulation

#pragma once

#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "coordinator/core/setup.hpp"
#include "coordinator/core/waits.hpp"

namespace baton::service {

/// One `generate`, cut into shares of adjacent samples. A lost engine's share goes whole to another.
class Generation {
 public:
  struct Share {
    std::size_t first;
    std::size_t count;
    std::optional<int> engine;
    /// For that engine's workers.
    core::Waits waits;
    /// Those that the engine's gate has opened for since it was asked.
    std::set<protocol::Version> versions;
    /// What its ranks have answered so far.
    std::optional<std::vector<protocol::Sample>> answer;
    bool is_aborted = false;
    bool is_done = false;

    void take_back() { *this = {.first = first, .count = count, .is_aborted = is_aborted}; }
  };

  Generation(int trainer, protocol::RequestId id, protocol::Generate request, std::size_t engines);

  protocol::Generate request_for(const Share& share) const;
  /// Why a rank's answer cannot be trusted; nothing once it is taken.
  std::optional<std::string> accept(Share& share, int engine_rank,
                                    std::vector<protocol::Sample> samples) const;
  /// With the answer that was taken or, without one, as aborted where it stood.
  void finish(Share& share);

  bool is_done() const;
  protocol::Samples take_answer() { return {std::move(request_.samples)}; }

  int trainer;
  protocol::RequestId id;
  std::vector<Share> shares;

 private:
  protocol::Generate request_;
};

/// Why no engine should be asked. Some would answer with a failure, and be restarted for it.
std::optional<std::string> flaw_in(const protocol::Generate& request, const core::Setup& setup);

}  // namespace baton::service

#include <algorithm>

#include "coordinator/job/faults.hpp"
#include "tests/simulation/script.hpp"

namespace baton::simulation {
namespace {

using namespace protocol;

bool has_victim(const core::Placement& placement, const Fault& fault) {
  if (fault.victim() == PeerRole::task) {
    return fault.worker == 0;
  }
  if (fault.worker >= placement.devices || !placement.has_worker(fault.worker)) {
    return false;
  }
  return fault.victim() == PeerRole::trainer
             ? placement.trainer_on(fault.worker).has_value()
             : fault.victim() == PeerRole::worker || placement.has_engine(fault.worker);
}

bool has_an_answer(const core::Placement& placement, const Fault& fault) {
  const PeerRole role = fault.victim() == PeerRole::engine ? PeerRole::worker : fault.victim();
  if ((role == PeerRole::worker || fault.at == Phase::copy) && !placement.has_engine(fault.worker)) {
    return false;
  }
  return role == job::default_victim(fault.at) ||
         (role == PeerRole::trainer &&
          (fault.at == Phase::sleep || fault.at == Phase::wake || fault.at == Phase::copy));
}

bool would_be_caught(const Shape& shape, const Fault& fault) {
  if (fault.action == FaultAction::corrupt && (fault.at == Phase::copy || fault.at == Phase::finalize)) {
    return shape.digest != 0 && (shape.servers == 0 || fault.at == Phase::copy);
  }
  return fault.action != FaultAction::drop || fault.at != Phase::finalize || shape.digest + shape.probe > 0;
}

}  // namespace

bool is_sound(const Shape& shape) {
  const core::Placement placement = shape.placement();
  const bool may_shadow =
      shape.max_staleness > 0 && placement.is_separate() && shape.offload + shape.servers == 0;
  return (shape.shadow == 0 || may_shadow) && placement.engine_devices > 0 &&
         placement.engine_devices % shape.engine_ranks == 0 &&
         shape.min_engines <= placement.engines() - placement.spare_engines() &&
         shape.compressed_tensors + shape.fp8 < 2 && shape.spare_devices % shape.engine_ranks == 0 &&
         (shape.spare_devices == 0 || (shape.host_size > 0 && placement.is_separate() && shape.halt == 0));
}

// One whose phase never comes is let through, as the core must report it.
bool is_sound(const Shape& shape, const Fault& fault) {
  return has_victim(shape.placement(), fault) && would_be_caught(shape, fault) &&
         (!job::spoils_an_answer(fault.action) || has_an_answer(shape.placement(), fault));
}

bool is_sound(const Shape& shape, const Cue& cue, Kind kind) {
  switch (kind) {
    case Kind::lose:
    case Kind::repeat:
    case Kind::reorder:
      return cue.site == Site::to || cue.site == Site::from;
    case Kind::stall:
      // A lease rests on a killed worker's being gone within half of it.
      return cue.site != Site::effect && (cue.site != Site::ends || shape.host_size == 0);
    case Kind::fail:
      return cue.site == Site::in;
    case Kind::garble:
      // No digest covers a replica that no engine reads from.
      return cue.site == Site::in && shape.digest != 0 &&
             (cue.what == "copy" || cue.what == "republish" ||
              (cue.what == "load_checkpoint" && shape.placement().trainers == 1));
    default:
      return !needs_hosts(kind) || shape.host_size > 0;
  }
}

bool is_sound(const Script& script) {
  const Shape& shape = script.shape;
  return is_sound(shape) &&
         std::ranges::all_of(script.faults, [&](const Fault& fault) { return is_sound(shape, fault); }) &&
         std::ranges::all_of(script.mishaps,
                             [&](const Mishap& mishap) { return is_sound(shape, mishap.cue, mishap.kind); });
}

}  // namespace baton::simulation

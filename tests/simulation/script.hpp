#pragma once

// All that decides a simulation, and its text. Times are in milliseconds.
//
//   job [NAME=NUMBER ...]                                  the fields of Shape
//   fault ACTION ROLE DEVICE PHASE VERSION [for=TIME]      an entry in the job's `faults`
//   when SITE ROLE INDEX WHAT NTH then KIND [ROLE INDEX] [after=TIME] [for=TIME]
//   run [verbose]                                          `verbose` shows every message and reason

#include <array>
#include <chrono>
#include <string>
#include <utility>
#include <vector>

#include "coordinator/core/placement.hpp"
#include "protocol/envelope.hpp"

namespace baton::simulation {

using Milliseconds = std::chrono::milliseconds;

/// A job. Flags are 0 or 1, and the defaults are what a failing job shrinks towards.
struct Shape {
  int devices = 1;
  /// 0 is the colocated placement.
  int trainer_devices = 0;
  int engine_ranks = 1;
  /// Each engine is one server on all its devices.
  int servers = 0;
  int offload = 0;
  int compressed_tensors = 0;
  int fp8 = 0;
  int digest = 1;
  int probe = 1;
  int steps = 2;
  int prompts = 2;
  int samples = 1;
  int rows = 5;
  int checkpoint_every = 1;
  int halt = 0;
  int update_retries = 1;
  int max_restarts = 3;
  int min_engines = 1;
  /// A copy needs every trainer rank.
  int sharded = 0;
  int saves_checkpoints = 1;
  int republishes = 1;
  int max_tokens = 1;
  int max_staleness = 0;
  /// -1 leaves it unset.
  int oversample = -1;
  int gpus = 0;
  int max_batch = 64;
  /// The most groups that are dropped in a step. 0 is no filter.
  int filter = 0;
  /// Some samples get no reward.
  int unscorable = 0;
  int turns = 0;
  /// Rewards and turns take as long as a token.
  int slow_task = 0;
  int saves_samples = 0;
  int eval_sets = 0;
  int eval_every = 2;
  /// Seeds how long each message and each piece of work takes.
  int timing = 0;
  /// The devices on each host. 0 is a job on one machine, with no keepers.
  int host_size = 0;
  /// Among `devices`.
  int spare_devices = 0;
  int nccl = 0;
  /// In seconds. An update times out after 10.
  int lease = 4;
  int shadow = 0;

  core::Placement placement() const {
    return {devices,
            devices - trainer_devices,
            trainer_devices > 0 ? trainer_devices : devices,
            engine_ranks,
            servers != 0,
            spare_devices,
            host_size > 0 && nccl == 0};
  }
  /// Whether its weights must be the same whatever happens.
  bool is_plain() const { return max_staleness == 0 && oversample <= 0 && gpus + filter + turns == 0; }
  bool operator==(const Shape&) const = default;
};

using ShapeField = std::pair<const char*, int Shape::*>;
extern const std::array<ShapeField, 39> kShapeFields;

/// Where a mishap can come: at a message `to` or `from` a peer, `in` its work, as it `ends`, or just before
/// the coordinator carries out an `effect` that is no message.
BOOST_DEFINE_ENUM_CLASS(Site, to, from, in, ends, effect)

/// The nth time, over all of a job's runs, that this happens. It keeps its meaning when other mishaps go.
struct Cue {
  Site site;
  protocol::Peer peer;
  std::string what;
  int nth;

  bool operator==(const Cue&) const = default;
};

/// The first six befall what the cue names. A `stall` keeps the order of messages, and `reorder` lets later
/// ones pass. `haunt` delivers again the first and last messages of the victim's dead predecessor.
/// `partition` cuts off the victim's host, and with `leave` its keeper is told to end. Another comes later.
BOOST_DEFINE_ENUM_CLASS(Kind, lose, repeat, reorder, stall, fail, garble, crash, pause, haunt,
                        kill_coordinator, pause_coordinator, signal, partition, leave)

constexpr bool needs_hosts(Kind kind) { return kind >= Kind::partition; }
constexpr bool has_victim(Kind kind) {
  return (kind >= Kind::crash && kind <= Kind::haunt) || needs_hosts(kind);
}
constexpr bool strikes_a_process(Kind kind) { return kind >= Kind::crash; }

struct Mishap {
  Cue cue;
  Kind kind;
  /// An engine is named by its device.
  protocol::Peer victim{};
  Milliseconds after{};
  Milliseconds length{};

  bool operator==(const Mishap&) const = default;
};

struct Script {
  Shape shape;
  std::vector<protocol::Fault> faults;
  std::vector<Mishap> mishaps;

  bool operator==(const Script&) const = default;
};

/// Whether the job could be loaded, and its checks would catch what its faults and mishaps do to weights.
bool is_sound(const Shape& shape);
bool is_sound(const Shape& shape, const protocol::Fault& fault);
bool is_sound(const Shape& shape, const Cue& cue, Kind kind);
bool is_sound(const Script& script);

std::string to_text(const Mishap& mishap);
std::string to_text(const protocol::Fault& fault);
/// Up to and with `run`.
std::string to_text(const Script& script);
/// Takes the words of any command but `run`.
void read_command(const std::vector<std::string>& words, Script& script);

}  // namespace baton::simulation

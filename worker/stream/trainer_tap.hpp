#pragma once

#include <deque>
#include <memory>
#include <set>

#include "process/background.hpp"
#include "protocol/time.hpp"
#include "worker/peers.hpp"
#include "worker/staging.hpp"
#include "worker/stream/image.hpp"

namespace baton::worker::stream {

/// The root mirror's upstream. It answers OfferMirror and SendChunk from this device's trainer, through the
/// staging buffer's slots for other workers. It narrows on the way, and checks the trainer's digests.
class TrainerTap {
 public:
  /// `holder` names this worker in errors.
  TrainerTap(process::Loop& loop, Peers& peers, Staging& staging, std::string memory_socket,
             std::string holder, const protocol::Start& settings);

  /// An OfferMirror drops all earlier calls. Chunks are asked for only once it has been answered.
  void call(const protocol::Message& request, OnReply on_reply);

 private:
  struct Call {
    OnReply on_reply;
    protocol::Chunk chunk;
    std::size_t portions_left = 0;
  };
  /// As much of a chunk as fits in a slot.
  struct Portion {
    std::shared_ptr<Call> call;
    protocol::Fill fill;
    /// For each piece, from the copy of the slot to the chunk.
    std::vector<kernels::Transfer> transfers;
    std::uint64_t bytes = 0;
  };
  struct Session {
    protocol::Version version;
    std::set<std::shared_ptr<Call>> calls;
    std::deque<Portion> portions;
    std::vector<std::uint64_t> free_slots;
    std::uint64_t fills = 0;
  };

  /// Wraps a continuation so that it is dropped if another session has begun by then.
  template <class Continuation>
  auto while_current(Continuation continuation);

  protocol::Message take_offer(protocol::Message reply, std::optional<std::uint64_t> known_revision);
  void cut(std::uint64_t chunk, const std::shared_ptr<Call>& call);
  void start_portions();
  void on_filled(const std::shared_ptr<Portion>& portion, std::uint64_t slot, protocol::Message reply);
  void narrow(Portion& portion, std::uint64_t slot, std::span<const kernels::Digest> sent);
  void finish(const std::shared_ptr<Call>& call, protocol::Message reply);
  void renew_deadline();
  protocol::Error failure(std::string_view cause) const;

  Peers& peers_;
  Staging& staging_;
  std::string memory_socket_;
  std::string holder_;
  weights::Manifest manifest_;
  protocol::Duration patience_;
  std::uint64_t slot_bytes_;
  /// The trainer's own number for its list, and ours.
  std::optional<std::uint64_t> trainer_revision_;
  std::uint64_t revision_ = 0;
  Tensors tensors_;
  std::vector<bool> is_narrowed_;
  Image image_;
  std::shared_ptr<Session> session_;
  process::Alarm deadline_;
  // Only the background thread uses these two.
  std::unique_ptr<kernels::Kernels> kernels_;
  std::vector<std::byte> on_host_;
  process::Background background_;
};

}  // namespace baton::worker::stream

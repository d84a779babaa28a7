#pragma once

#include <deque>
#include <map>
#include <variant>

#include "worker/stream/image.hpp"

namespace baton::worker::stream {

/// Names a request that the mirror has yet to answer.
enum class Ticket : std::uint64_t {};

/// What the mirror has asked its upstream for. It comes back with the reply.
struct Errand {
  std::uint64_t epoch;
  /// Absent for the offer.
  std::optional<std::uint64_t> chunk;
  bool may_be_delta;
};
/// A chunk on its way into the store. It comes back with the outcome.
struct Delivery {
  std::uint64_t round;
  std::uint64_t revision;
  std::uint64_t chunk;
  protocol::ChunkBase content;
  bool is_delta;
};

// Events

/// With an OfferMirror, a HoldChunks or a SendChunk.
struct Asked {
  Ticket ticket;
  protocol::Message request;
};
struct Replied {
  Errand errand;
  protocol::Message reply;
};
struct Stored {
  Delivery delivery;
  std::optional<std::string> failure;
};

// Effects. The last three are the store's, and must be carried out in order.

struct Answer {
  Ticket ticket;
  protocol::Message reply;
};
struct Ask {
  Errand errand;
  /// Absent for this worker's own trainer.
  std::optional<protocol::Address> upstream;
  protocol::Message request;
};
struct LayOut {
  Image image;
};
struct Store {
  Delivery delivery;
  protocol::Chunk chunk;
};
/// The store answers the ticket.
struct Give {
  Ticket ticket;
  protocol::SendChunk request;
};

/// Such as "worker 2 on node7".
std::string name_of(const protocol::Address& address);

/// Decides what one worker's copy of one trainer rank's weights fetches, and when it answers. It follows the
/// newest round that it has heard of, along the route of the latest request, and fetches only what is asked
/// for. A failure answers all who wait, and whoever asks next starts afresh.
class Mirror {
 public:
  using Event = std::variant<Asked, Replied, Stored>;
  using Effect = std::variant<Answer, Ask, LayOut, Store, Give>;

  /// Between upstream and the store.
  static constexpr std::size_t kMaxChunksInFlight = 16;

  /// `holder` names this worker in errors. Those from upstream name their own, and pass through.
  explicit Mirror(std::string holder) : holder_(std::move(holder)) {}

  std::vector<Effect> handle(Event event);

 private:
  enum class Stage : std::uint8_t { lacking, queued, fetching, storing, held };
  /// Upstream is told of the round and the route before it is asked for a chunk.
  enum class Contact : std::uint8_t { none, asked, made };

  struct ChunkState {
    Stage stage = Stage::lacking;
    /// Of whichever round came last.
    std::optional<protocol::ChunkBase> content;
    std::vector<Ticket> waiters;
  };
  struct Waiter {
    std::variant<protocol::OfferMirror, protocol::HoldChunks, protocol::SendChunk> request;
    std::size_t lacking = 0;
  };

  void on(Asked asked);
  void on(Replied replied);
  void on(const Stored& stored);

  void follow(Ticket ticket, protocol::OfferMirror order);
  void await(Ticket ticket, Waiter waiter, std::uint64_t round, std::span<const std::uint64_t> chunks);
  void take_offer(protocol::Offer offer);
  void take_chunk(const Errand& errand, protocol::Chunk chunk);
  void fetch();
  void ask(std::optional<std::uint64_t> chunk, protocol::Message request);
  void satisfy(Ticket ticket, const Waiter& waiter);
  void lose_contact();
  void fail_all(const std::string& reason);
  void refuse(Ticket ticket, const std::string& reason);
  std::string gone_on(std::uint64_t from_round) const;
  std::string upstream_name() const;

  std::string holder_;
  std::optional<protocol::OfferMirror> order_;
  /// Whether `offer_` is that of the order's round.
  bool offered_ = false;
  std::optional<protocol::Offer> offer_;
  Image image_;
  std::vector<ChunkState> chunks_;
  std::map<Ticket, Waiter> waiters_;
  std::deque<std::uint64_t> queue_;
  std::size_t in_flight_ = 0;
  Contact contact_ = Contact::none;
  /// Replies to errands of an earlier one are ignored.
  std::uint64_t epoch_ = 0;
  protocol::Streamed uncounted_{};
  std::vector<Effect> effects_;
};

}  // namespace baton::worker::stream

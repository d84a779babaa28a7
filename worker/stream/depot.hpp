#pragma once

#include <map>

#include "worker/memory_server.hpp"
#include "worker/scale_share.hpp"
#include "worker/stream/chunk_store.hpp"
#include "worker/stream/links.hpp"
#include "worker/stream/mirror.hpp"
#include "worker/stream/trainer_tap.hpp"

namespace baton::worker::stream {

/// Under which a worker's MemoryServer offers its mirror of the source's trainer.
std::string memory_name(int source);

/// The shell of a worker's mirrors, and all that it serves to other workers where weights are streamed. It
/// does not depend on the worker's own engine or update.
class Depot {
 public:
  /// `staging` is null on a device with no trainer, and `scales` on one with no built-in engine.
  Depot(process::Loop& loop, Peers& peers, MemoryServer& memory, Links& links, Staging* staging,
        ScaleShare* scales, protocol::Address own, const protocol::Start& settings);

 private:
  struct Shelf {
    Shelf(int source, std::string holder) : source(source), mirror(std::move(holder)) {}

    int source;
    Mirror mirror;
    /// Only the background thread uses it.
    ChunkStore store;
  };

  void serve(protocol::Message request, const OnReply& answer);
  /// The source whose mirror a request is for. Throws for one that this worker cannot serve.
  int source_for(const protocol::Message& request) const;
  void serve_scales(const protocol::Fill& fill, const OnReply& answer);
  void handle(Shelf& shelf, Mirror::Event event);
  void carry_out(Shelf& shelf, Answer& answer);
  void carry_out(Shelf& shelf, Ask& ask);
  void carry_out(Shelf& shelf, LayOut& lay_out);
  void carry_out(Shelf& shelf, Store& store);
  void carry_out(Shelf& shelf, Give& give);
  protocol::Error failure(std::string_view cause) const;

  MemoryServer& memory_;
  Links& links_;
  ScaleShare* scales_;
  protocol::Address own_;
  int workers_;
  std::optional<TrainerTap> tap_;
  std::map<int, Shelf> shelves_;
  Ticket last_ticket_{};
  std::map<Ticket, OnReply> askers_;
  process::Background background_;
};

}  // namespace baton::worker::stream

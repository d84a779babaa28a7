#include "worker/stream/depot.hpp"

#include <fmt/core.h>
#include <spdlog/spdlog.h>

namespace baton::worker::stream {

using namespace protocol;
using Failure = process::Background::Failure;

std::string memory_name(int source) { return fmt::format("mirror-{}", source); }

Depot::Depot(process::Loop& loop, Peers& peers, MemoryServer& memory, Links& links, Staging* staging,
             ScaleShare* scales, Address own, const Start& settings)
    : memory_(memory),
      links_(links),
      scales_(scales),
      own_(std::move(own)),
      workers_(settings.streaming.value().workers),
      background_(loop) {
  if (staging != nullptr) {
    tap_.emplace(loop, peers, *staging, memory.path(), name_of(own_), settings);
  }
  for (int worker = 0; worker < workers_; ++worker) {
    peers.serve({PeerRole::worker, worker},
                [this](Message request, const OnReply& answer) { serve(std::move(request), answer); });
  }
}

void Depot::serve(Message request, const OnReply& answer) {
  if (std::holds_alternative<Heartbeat>(request)) {
    return answer(Ok{});
  }
  if (const auto* wanted = std::get_if<FillScales>(&request); wanted != nullptr && scales_ != nullptr) {
    return serve_scales(wanted->fill, answer);
  }
  Shelf* shelf = nullptr;
  try {
    const int source = source_for(request);
    shelf = &shelves_.try_emplace(source, source, name_of(own_)).first->second;
  } catch (const std::exception& error) {
    return answer(failure(error.what()));
  }
  last_ticket_ = Ticket{static_cast<std::uint64_t>(last_ticket_) + 1};
  askers_.emplace(last_ticket_, answer);
  handle(*shelf, Asked{last_ticket_, std::move(request)});
}

int Depot::source_for(const Message& request) const {
  int source = 0;
  if (const auto* order = std::get_if<OfferMirror>(&request)) {
    source = order->source;
    const std::vector<Address>& route = order->upstream;
    const bool arrives = route.empty() ? tap_ && source == own_.worker
                                       : route.back().worker == source && source != own_.worker;
    if (!arrives || std::ranges::count(route, own_.worker, &Address::worker) > 0) {
      throw std::invalid_argument(fmt::format("the route does not lead to a trainer of worker {}", source));
    }
  } else if (const auto* hold = std::get_if<HoldChunks>(&request)) {
    source = hold->source;
  } else if (const auto* send = std::get_if<SendChunk>(&request)) {
    source = send->source;
  } else {
    throw std::invalid_argument(fmt::format("it does not serve '{}'", type_of(request)));
  }
  if (source < 0 || source >= workers_) {
    throw std::invalid_argument(fmt::format("the job has no worker {}", source));
  }
  return source;
}

void Depot::serve_scales(const Fill& fill, const OnReply& answer) {
  scales_->await(fill.version, [this, fill, answer](const Failure& cause) {
    cause ? answer(Error{ErrorCode::failed, *cause}) : scales_->send(fill, answer);
  });
}

void Depot::handle(Shelf& shelf, Mirror::Event event) {
  // No effect leads to an event at once, so they keep their order.
  for (Mirror::Effect& effect : shelf.mirror.handle(std::move(event))) {
    std::visit([&](auto& alternative) { carry_out(shelf, alternative); }, effect);
  }
}

void Depot::carry_out(Shelf& /*shelf*/, Answer& answer) {
  askers_.extract(answer.ticket).mapped()(std::move(answer.reply));
}

void Depot::carry_out(Shelf& shelf, Ask& ask) {
  OnReply on_reply = [this, &shelf, errand = ask.errand](Message reply) {
    handle(shelf, Replied{errand, std::move(reply)});
  };
  ask.upstream ? links_.call(*ask.upstream, std::move(ask.request), std::move(on_reply))
               : tap_->call(ask.request, std::move(on_reply));
}

void Depot::carry_out(Shelf& shelf, LayOut& lay_out) {
  const auto shared = std::make_shared<memory::SharedMemory>();
  background_.run(
      [&shelf, shared, image = std::move(lay_out.image)] {
        shelf.store.lay_out(image);
        *shared = {shelf.store.file().share(), image.bytes()};
      },
      [this, &shelf, shared](const Failure& cause) {
        // Whoever then stores or reads a chunk gets an error of their own.
        cause ? spdlog::error("cannot lay out a mirror: {}", *cause)
              : memory_.offer(memory_name(shelf.source), std::move(*shared));
      });
}

void Depot::carry_out(Shelf& shelf, Store& store) {
  background_.run(
      [&shelf, delivery = store.delivery, chunk = std::make_shared<Chunk>(std::move(store.chunk))] {
        shelf.store.take(delivery.chunk, delivery.content.version, std::move(*chunk));
      },
      [this, &shelf, delivery = store.delivery](Failure cause) {
        if (cause && delivery.is_delta) {
          spdlog::warn("chunk {} of worker {}'s weights must come whole: {}", delivery.chunk, shelf.source,
                       *cause);
        }
        handle(shelf, Stored{delivery, std::move(cause)});
      });
}

void Depot::carry_out(Shelf& shelf, Give& give) {
  const auto chunk = std::make_shared<Chunk>();
  background_.run(
      [&shelf, chunk, request = give.request] { *chunk = shelf.store.give(request.chunk, request.base); },
      [this, chunk, answer = std::move(askers_.extract(give.ticket).mapped())](const Failure& cause) {
        cause ? answer(failure(*cause)) : answer(std::move(*chunk));
      });
}

Error Depot::failure(std::string_view cause) const {
  return {ErrorCode::failed, fmt::format("{}: {}", name_of(own_), cause)};
}

}  // namespace baton::worker::stream

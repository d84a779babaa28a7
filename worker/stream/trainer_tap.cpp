#include "worker/stream/trainer_tap.hpp"

#include <fmt/core.h>

namespace baton::worker::stream {
namespace {

using namespace protocol;
using kernels::DType;
using Failure = process::Background::Failure;

constexpr std::uint64_t kMaxSlots = 8;

}  // namespace

TrainerTap::TrainerTap(process::Loop& loop, Peers& peers, Staging& staging, std::string memory_socket,
                       std::string holder, const Start& settings)
    : peers_(peers),
      staging_(staging),
      memory_socket_(std::move(memory_socket)),
      holder_(std::move(holder)),
      manifest_(weights::Manifest::parse(settings.manifest.text)),
      // The deadline of an engine's copy says more, so it is left to pass first.
      patience_(2 * from_seconds(settings.timeout_s)),
      slot_bytes_(std::min(staging.bucket_bytes, 2 * kChunkBytes)),
      deadline_(loop),
      kernels_(kernels::make_simd_kernels(1)),
      on_host_(slot_bytes_),
      background_(loop) {}

template <class Continuation>
auto TrainerTap::while_current(Continuation continuation) {
  return [session = std::weak_ptr(session_), continuation = std::move(continuation)](auto&& result) {
    if (!session.expired()) {
      continuation(std::forward<decltype(result)>(result));
    }
  };
}

void TrainerTap::call(const Message& request, OnReply on_reply) {
  const auto call = std::make_shared<Call>(Call{std::move(on_reply)});
  if (const auto* order = std::get_if<OfferMirror>(&request)) {
    // A trainer serves in order, so once it has made its offer, no earlier fill will write to a slot.
    session_ = std::make_shared<Session>(Session{order->version});
    for (std::uint64_t slot = 0; slot < std::min(kMaxSlots, kSlots * staging_.bucket_bytes / slot_bytes_);
         ++slot) {
      session_->free_slots.push_back(staging_.relay_start + slot * slot_bytes_);
    }
    peers_.call(PeerRole::trainer, OfferWeights{order->version, memory_socket_, trainer_revision_},
                while_current([this, call, known = order->known_revision](Message reply) {
                  finish(call, take_offer(std::move(reply), known));
                }));
  } else {
    cut(std::get<SendChunk>(request).chunk, call);
    start_portions();
  }
  session_->calls.insert(call);
  renew_deadline();
}

Message TrainerTap::take_offer(Message reply, std::optional<std::uint64_t> known_revision) try {
  auto* offer = std::get_if<Offer>(&reply);
  if (offer == nullptr) {
    return failure(failure_in(reply));
  }
  if (offer->tensors) {
    Tensors tensors = narrowed(*offer->tensors, manifest_);
    image_ = Image(tensors);
    tensors_ = std::move(tensors);
    revision_ = revision_of(tensors_);
    trainer_revision_ = offer->revision;
    is_narrowed_.clear();
    for (std::size_t index = 0; index < tensors_.size(); ++index) {
      is_narrowed_.push_back(tensors_[index].dtype != (*offer->tensors)[index].dtype);
    }
  } else if (offer->revision != trainer_revision_) {
    return failure(fmt::format("it did not list the tensors of its revision {}", offer->revision));
  }
  return Offer{revision_, known_revision == revision_ ? std::nullopt : std::optional(tensors_),
               std::move(offer->probe)};
} catch (const std::invalid_argument& error) {
  return failure(error.what());
}

void TrainerTap::cut(std::uint64_t chunk, const std::shared_ptr<Call>& call) {
  call->chunk.words.resize(image_.words_in(chunk));
  std::byte* const words = std::as_writable_bytes(std::span(call->chunk.words)).data();
  std::deque<Portion>& portions = session_->portions;
  for (const Slice& slice : image_.slices_in(chunk)) {
    const DType from = is_narrowed_[slice.tensor] ? DType::float32 : DType::uint8;
    const DType to = is_narrowed_[slice.tensor] ? DType::bfloat16 : DType::uint8;
    const std::uint64_t wide = size_of(from);
    const std::uint64_t narrow = size_of(to);
    for (std::uint64_t done = 0; done < slice.bytes / narrow;) {
      if (call->portions_left == 0 || portions.back().bytes == slot_bytes_) {
        portions.push_back(
            {call, {.version = session_->version, .bucket = session_->fills++, .digest = true}});
        ++call->portions_left;
      }
      Portion& portion = portions.back();
      const std::uint64_t elements =
          std::min(slice.bytes / narrow - done, (slot_bytes_ - portion.bytes) / wide);
      // Under this key and position, the digests of what is converted add up to the chunk's.
      const std::uint64_t position = slice.in_chunk / narrow + done;
      append(portion.fill, {slice.tensor, (slice.in_tensor / narrow + done) * wide, elements * wide,
                            portion.bytes, chunk, position * wide});
      portion.transfers.push_back(
          {on_host_.data() + portion.bytes, words + position * narrow, elements, from, to, chunk, position});
      portion.bytes = weights::round_up(portion.bytes + elements * wide, weights::kPieceAlignment);
      done += elements;
    }
  }
}

void TrainerTap::start_portions() {
  Session& session = *session_;
  for (; !session.portions.empty() && !session.free_slots.empty(); session.portions.pop_front()) {
    const auto portion = std::make_shared<Portion>(std::move(session.portions.front()));
    const std::uint64_t slot = session.free_slots.back();
    session.free_slots.pop_back();
    move_pieces(portion->fill, 0, slot);
    peers_.call(
        PeerRole::trainer, std::move(portion->fill),
        while_current([this, portion, slot](Message reply) { on_filled(portion, slot, std::move(reply)); }));
  }
}

void TrainerTap::on_filled(const std::shared_ptr<Portion>& portion, std::uint64_t slot, Message reply) {
  const auto end = [this, call = portion->call, slot](const Failure& cause) {
    session_->free_slots.push_back(slot);
    if (cause) {
      // The mirror gives up all its chunks at the first failure, and the trainer may have gone on.
      session_->portions.clear();
      finish(call, failure(*cause));
      return;
    }
    start_portions();
    if (--call->portions_left == 0) {
      finish(call, std::move(call->chunk));
    }
  };
  if (auto* filled = std::get_if<Filled>(&reply)) {
    background_.run(
        [this, portion, slot, sent = std::move(filled->digests)] { narrow(*portion, slot, sent); },
        while_current(end));
  } else {
    end(failure_in(reply));
  }
}

void TrainerTap::narrow(Portion& portion, std::uint64_t slot, std::span<const kernels::Digest> sent) {
  staging_.region->read(slot, std::span(on_host_).first(portion.bytes));
  std::vector<kernels::TransferDigests> seen(portion.transfers.size());
  kernels_->transfer(portion.transfers, seen, kernels::Reuse::soon);
  if (!std::ranges::equal(sent, seen, {}, {}, &kernels::TransferDigests::read)) {
    throw std::runtime_error("what was read is different from what the trainer sent");
  }
  for (const kernels::TransferDigests& digests : seen) {
    portion.call->chunk.digest += digests.converted;
  }
}

void TrainerTap::finish(const std::shared_ptr<Call>& call, Message reply) {
  if (session_->calls.erase(call) > 0) {
    renew_deadline();
    call->on_reply(std::move(reply));
  }
}

void TrainerTap::renew_deadline() {
  deadline_.set(session_->calls.empty() ? std::nullopt : std::optional(Clock::now() + patience_), [this] {
    session_->portions.clear();
    for (const auto& call : std::exchange(session_->calls, {})) {
      call->on_reply(
          failure(fmt::format("it was silent for {}s (twice update.timeout)", to_seconds(patience_))));
    }
  });
}

Error TrainerTap::failure(std::string_view cause) const {
  return {ErrorCode::failed, fmt::format("{} cannot read its trainer: {}", holder_, cause)};
}

}  // namespace baton::worker::stream

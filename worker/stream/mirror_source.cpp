#include "worker/stream/mirror_source.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "worker/stream/mirror.hpp"
#include "worker/stream/route.hpp"

namespace baton::worker::stream {
namespace {

using namespace protocol;

/// A bucket may be larger than a message's frame.
constexpr std::uint64_t kScaleBytesPerReply = std::uint64_t{8} << 20U;

std::vector<Fill> parts_of(const Fill& fill) {
  std::vector<Fill> parts;
  std::uint64_t bytes = kScaleBytesPerReply;
  for (std::size_t index = 0; index < count_pieces(fill); ++index) {
    if (bytes >= kScaleBytesPerReply) {
      parts.push_back({.version = fill.version, .bucket = fill.bucket, .digest = true});
      bytes = 0;
    }
    append(parts.back(), piece_of(fill, index));
    bytes += piece_of(fill, index).length;
  }
  return parts;
}

}  // namespace

OnReply MirrorSource::while_current(OnReply continuation) const {
  return [copy = std::weak_ptr(copy_), continuation = std::move(continuation)](Message reply) {
    if (!copy.expired()) {
      continuation(std::move(reply));
    }
  };
}

void MirrorSource::open(const std::optional<Itinerary>& itinerary, OnReply on_reply) {
  if (!itinerary) {
    return on_reply(Error{ErrorCode::failed, "weights are streamed, and the update has no itinerary"});
  }
  copy_ = std::make_shared<Copy>(Copy{*itinerary});
  reader_.pass(Ok{}, while_current(std::move(on_reply)));
}

void MirrorSource::call(Message request, OnReply on_reply) try {
  if (const auto* wanted = std::get_if<OfferWeights>(&request)) {
    offer(*wanted, on_reply);
  } else if (const auto* scales = std::get_if<FillScales>(&request)) {
    fill_scales(scales->fill, on_reply);
  } else {
    fill(std::get<Fill>(std::move(request)), on_reply);
  }
} catch (const std::runtime_error& error) {
  reader_.pass(Error{ErrorCode::failed, error.what()}, std::move(on_reply));
}

void MirrorSource::offer(const OfferWeights& request, OnReply on_reply) {
  const Itinerary& itinerary = copy_->itinerary;
  const std::vector<Address>& route = copy_->route = route_to(source_, own_, itinerary, directory_);
  // The caller may have missed the list that the view was made from.
  const bool agreed = view_ && view_->revision == request.known_revision;
  links_.call(route.front(),
              OfferMirror{source_,
                          itinerary.round,
                          itinerary.from_trainers,
                          {route.begin() + 1, route.end()},
                          request.version,
                          agreed ? request.known_revision : std::nullopt},
              while_current([this, on_reply = std::move(on_reply)](Message reply) {
                on_reply(take_offer(std::move(reply)));
              }));
}

Message MirrorSource::take_offer(Message reply) try {
  const auto* offer = std::get_if<Offer>(&reply);
  if (offer == nullptr) {
    return reply;
  }
  const Address& holder = copy_->route.front();
  if (offer->tensors) {
    view_ = std::make_shared<View>(View{holder, source_, offer->revision, Image(*offer->tensors)});
  } else if (!view_ || view_->revision != offer->revision) {
    throw std::invalid_argument(name_of(holder) + " did not list the tensors of its mirror");
  } else if (view_->holder != holder) {
    view_ = std::make_shared<View>(View{holder, source_, view_->revision, view_->image});
  }
  return reply;
} catch (const std::invalid_argument& error) {
  return Error{ErrorCode::failed, error.what()};
}

void MirrorSource::foresee(const Fill& fill) {
  const auto [found, is_new] = copy_->holds.try_emplace(fill.bucket);
  if (!is_new) {
    return;
  }
  OnReply on_reply =
      while_current([this, bucket = fill.bucket](Message reply) { take_held(bucket, std::move(reply)); });
  HoldChunks request{source_, copy_->itinerary.round};
  try {
    for (std::size_t index = 0; index < count_pieces(fill); ++index) {
      const FillPiece piece = piece_of(fill, index);
      for (const Slice& slice : view_->image.slices_of(piece.tensor, piece.offset, piece.length)) {
        found->second.digests.try_emplace(slice.chunk);
      }
    }
  } catch (const std::invalid_argument& error) {
    return reader_.pass(Error{ErrorCode::failed, error.what()}, std::move(on_reply));
  }
  for (const auto& [chunk, digest] : found->second.digests) {
    request.chunks.push_back(chunk);
  }
  links_.call(view_->holder, std::move(request), std::move(on_reply));
}

void MirrorSource::take_held(std::uint64_t bucket, Message reply) {
  Hold& hold = copy_->holds.at(bucket);
  const auto* held = std::get_if<ChunksHeld>(&reply);
  if (held != nullptr && held->digests.size() == hold.digests.size()) {
    auto given = held->digests.begin();
    for (auto& [chunk, digest] : hold.digests) {
      digest = *given++;
    }
    copy_->streamed.bytes += held->streamed.bytes;
    copy_->streamed.full_bytes += held->streamed.full_bytes;
  } else {
    hold.failure = failure_in(reply);
  }
  hold.is_answered = true;
  if (hold.on_reply) {
    read(bucket);
  }
}

void MirrorSource::fill(Fill fill, OnReply on_reply) {
  foresee(fill);
  const std::uint64_t bucket = fill.bucket;
  Hold& hold = copy_->holds.at(bucket);
  hold.fill = std::move(fill);
  hold.on_reply = std::move(on_reply);
  if (hold.is_answered) {
    read(bucket);
  }
}

void MirrorSource::read(std::uint64_t bucket) {
  Hold hold = std::move(copy_->holds.extract(bucket).mapped());
  hold.failure ? reader_.pass(Error{ErrorCode::failed, *hold.failure}, std::move(hold.on_reply))
               : reader_.read(view_, std::move(hold.fill), std::move(hold.digests), std::move(hold.on_reply));
}

void MirrorSource::fill_scales(const Fill& fill, const OnReply& on_reply) {
  struct Gathering {
    Fill fill;
    OnReply on_reply;
    std::vector<Chunk> parts;
    std::size_t lacking;
  };
  const Address& sibling = directory_.address_of(source_);
  std::vector<Fill> parts = parts_of(fill);
  const auto gathering =
      std::make_shared<Gathering>(Gathering{fill, on_reply, std::vector<Chunk>(parts.size()), parts.size()});
  for (std::size_t index = 0; index < parts.size(); ++index) {
    links_.call(sibling, FillScales{std::move(parts[index])},
                while_current([this, gathering, index](Message reply) {
                  if (auto* part = std::get_if<Chunk>(&reply)) {
                    gathering->parts[index] = std::move(*part);
                    if (--gathering->lacking == 0) {
                      reader_.place(gathering->fill, std::move(gathering->parts), gathering->on_reply);
                    }
                  } else if (gathering->on_reply) {
                    std::exchange(gathering->on_reply, nullptr)(std::move(reply));
                  }
                }));
  }
}

std::optional<Streamed> MirrorSource::streamed() const {
  return copy_ ? std::optional(copy_->streamed) : std::nullopt;
}

std::string MirrorSource::way() const {
  std::vector<std::string> names;
  for (const Address& address : copy_ ? copy_->route : std::vector<Address>{}) {
    names.push_back(name_of(address));
  }
  return names.empty() ? "" : fmt::format(" by way of {}", fmt::join(names, ", "));
}

}  // namespace baton::worker::stream

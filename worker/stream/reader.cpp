#include "worker/stream/reader.hpp"

#include <fmt/core.h>

#include "memory/handover.hpp"
#include "worker/stream/depot.hpp"

namespace baton::worker::stream {
namespace {

using namespace protocol;
using kernels::Digest;
using kernels::DType;
using Failure = process::Background::Failure;

/// Of `bytes` of the piece, from `skipped` on.
kernels::Transfer transfer_of(const FillPiece& piece, std::uint64_t skipped, std::uint64_t bytes,
                              const std::byte* from, std::byte* bucket) {
  return {from,
          bucket + piece.staging_offset + skipped,
          bytes,
          DType::uint8,
          DType::uint8,
          piece.key,
          piece.position + skipped};
}

}  // namespace

Reader::Reader(process::Loop& loop, Staging& staging, Duration timeout)
    : staging_(staging), timeout_(timeout), kernels_(kernels::make_simd_kernels(1)), background_(loop) {}

void Reader::read(std::shared_ptr<View> view, Fill fill, Digests digests, OnReply on_reply) {
  auto assemble = [this, view = std::move(view), digests = std::move(digests)](const Fill& fill,
                                                                               std::byte* bucket) {
    std::map<std::uint64_t, std::vector<std::pair<std::size_t, Slice>>> by_chunk;
    for (std::size_t index = 0; index < count_pieces(fill); ++index) {
      const FillPiece piece = piece_of(fill, index);
      for (const Slice& slice : view->image.slices_of(piece.tensor, piece.offset, piece.length)) {
        by_chunk[slice.chunk].emplace_back(index, slice);
      }
    }
    std::vector<Digest> of_pieces(count_pieces(fill));
    for (const auto& [chunk, slices] : by_chunk) {
      const std::byte* copy = checked_copy(*view, chunk, digests.at(chunk));
      std::vector<kernels::Transfer> transfers;
      for (const auto& [index, slice] : slices) {
        const FillPiece piece = piece_of(fill, index);
        transfers.push_back(
            transfer_of(piece, slice.in_tensor - piece.offset, slice.bytes, copy + slice.in_chunk, bucket));
      }
      std::vector<kernels::TransferDigests> seen(transfers.size());
      kernels_->transfer(transfers, seen, kernels::Reuse::soon);
      for (std::size_t index = 0; index < seen.size(); ++index) {
        of_pieces[slices[index].first] += seen[index].read;
      }
    }
    return of_pieces;
  };
  run(std::move(fill), std::move(assemble), std::move(on_reply));
}

const std::byte* Reader::checked_copy(View& view, std::uint64_t chunk, Digest digest) {
  if (copied_ != std::pair(view.source, chunk)) {
    copied_.reset();
    if (!view.file) {
      const std::string socket = memory_socket(view.holder.folder, view.holder.worker);
      view.file.emplace(memory::request_memory(socket, memory_name(view.source), timeout_ / 2).descriptor);
    }
    chunk_.resize(view.image.words_in(chunk));
    view.file->read(chunk * kChunkBytes, std::as_writable_bytes(std::span(chunk_)));
    if (digest_of_chunk(*kernels_, chunk, chunk_) != digest) {
      throw std::runtime_error(fmt::format("chunk {} in the mirror of {} is damaged, or of a later round",
                                           chunk, name_of(view.holder)));
    }
    copied_ = {view.source, chunk};
  }
  return std::as_bytes(std::span(chunk_)).data();
}

void Reader::place(Fill fill, std::vector<Chunk> parts, OnReply on_reply) {
  auto assemble = [this, parts = std::move(parts)](const Fill& fill, std::byte* bucket) {
    std::vector<Digest> of_pieces;
    for (const Chunk& part : parts) {
      Digest sum = 0;
      for (auto rest = std::as_bytes(std::span(part.words)); !rest.empty();) {
        const FillPiece piece =
            of_pieces.size() < count_pieces(fill) ? piece_of(fill, of_pieces.size()) : FillPiece{};
        if (piece.length == 0 || piece.length > rest.size()) {
          throw std::runtime_error("the scales that came are not of the size that was asked for");
        }
        const kernels::Transfer transfer = transfer_of(piece, 0, piece.length, rest.data(), bucket);
        kernels::TransferDigests seen{};
        kernels_->transfer({&transfer, 1}, {&seen, 1}, kernels::Reuse::soon);
        sum += of_pieces.emplace_back(seen.read);
        rest = rest.subspan(weights::round_up(piece.length, sizeof(std::uint64_t)));
      }
      if (sum != part.digest) {
        throw std::runtime_error("the scales that came are different from those that were sent");
      }
    }
    if (of_pieces.size() != count_pieces(fill)) {
      throw std::runtime_error("fewer scales came than were asked for");
    }
    return of_pieces;
  };
  run(std::move(fill), std::move(assemble), std::move(on_reply));
}

void Reader::run(Fill fill, Assemble assemble, OnReply on_reply) {
  const auto filled = std::make_shared<Filled>();
  background_.run(
      [this, filled, fill = std::move(fill), assemble = std::move(assemble)]() mutable {
        const Extent extent = extent_of(fill, staging_.bucket_bytes).value();
        move_pieces(fill, extent.offset, 0);
        bucket_.resize(std::max<std::size_t>(bucket_.size(), extent.bytes));
        const std::vector<Digest> digests = assemble(fill, bucket_.data());
        staging_.region->write(extent.offset, std::span(bucket_).first(extent.bytes));
        filled->digests.assign(digests.begin(), fill.digest ? digests.end() : digests.begin());
      },
      [filled, on_reply = std::move(on_reply)](const Failure& failure) {
        failure ? on_reply(Error{ErrorCode::failed, *failure}) : on_reply(std::move(*filled));
      });
}

void Reader::pass(Message reply, OnReply on_reply) {
  // Each copy begins with this, so none is given a chunk of another's round.
  background_.run([this] { copied_.reset(); }, [reply = std::move(reply), on_reply = std::move(on_reply)](
                                                   const Failure&) { on_reply(reply); });
}

}  // namespace baton::worker::stream

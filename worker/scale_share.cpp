#include "worker/scale_share.hpp"

#include <fmt/core.h>

namespace baton::worker {

using namespace protocol;
using Failure = process::Background::Failure;

ScaleShare::ScaleShare(process::Background& background, const weights::Destinations& destinations,
                       Arena& arena, Staging& staging, kernels::Kernels& kernels)
    : background_(background),
      arrays_(destinations.shared_arrays),
      arena_(arena),
      staging_(staging),
      kernels_(kernels) {}

void ScaleShare::withdraw() {
  version_.reset();
  failure_.reset();
}

void ScaleShare::settle(Version version, const Failure& failure) {
  version_ = version;
  failure_ = failure;
  for (const auto& [wanted, on_ready] : std::exchange(waiting_, {})) {
    on_ready(wanted == version ? failure : fmt::format("it has copied version {}, not {}", version, wanted));
  }
}

void ScaleShare::give_up(const std::string& reason) {
  if (!version_) {
    failure_ = reason;
    for (const auto& [wanted, on_ready] : std::exchange(waiting_, {})) {
      on_ready(reason);
    }
  }
}

void ScaleShare::await(Version version, OnReady on_ready) {
  if (version_ == version || failure_) {
    on_ready(failure_);
  } else {
    waiting_.emplace_back(version, std::move(on_ready));
  }
}

std::vector<kernels::Transfer> ScaleShare::readings_for(const Fill& fill) const {
  if (version_ != fill.version || failure_) {
    throw std::invalid_argument(fmt::format("it no longer has the scales of version {}", fill.version));
  }
  std::vector<kernels::Transfer> transfers;
  for (std::size_t index = 0; index < count_pieces(fill); ++index) {
    const FillPiece piece = piece_of(fill, index);
    const std::uint64_t bytes = piece.tensor < arrays_.size() ? arrays_[piece.tensor].bytes() : 0;
    if (piece.offset >= bytes || piece.length > bytes - piece.offset) {
      throw std::invalid_argument(fmt::format("a piece of bucket {} is out of bounds", fill.bucket));
    }
    transfers.push_back({arena_.region().data() + arrays_[piece.tensor].offset + piece.offset, nullptr,
                         piece.length, kernels::DType::uint8, kernels::DType::uint8, piece.key,
                         piece.position});
  }
  return transfers;
}

void ScaleShare::fill(const Fill& fill, const OnReply& answer) try {
  std::vector<kernels::Transfer> transfers = readings_for(fill);
  for (std::size_t index = 0; index < transfers.size(); ++index) {
    transfers[index].destination = staging_.region->data() + piece_of(fill, index).staging_offset;
  }
  const auto seen =
      std::make_shared<std::vector<kernels::TransferDigests>>(fill.digest ? transfers.size() : 0);
  background_.run(
      [this, seen, transfers = std::move(transfers)] {
        kernels_.transfer(transfers, *seen, kernels::Reuse::soon);
      },
      [seen, answer](const Failure& failure) {
        Filled filled;
        std::ranges::transform(*seen, std::back_inserter(filled.digests), &kernels::TransferDigests::read);
        answer(failure ? Message(Error{ErrorCode::failed, *failure}) : std::move(filled));
      });
} catch (const std::invalid_argument& error) {
  answer(Error{ErrorCode::refused, error.what()});
}

void ScaleShare::send(const Fill& fill, const OnReply& answer) try {
  const auto chunk = std::make_shared<Chunk>();
  background_.run(
      [this, chunk, transfers = readings_for(fill)] {
        std::vector<kernels::TransferDigests> seen(transfers.size());
        kernels_.transfer(transfers, seen, kernels::Reuse::soon);
        for (std::size_t index = 0; index < transfers.size(); ++index) {
          const kernels::Transfer& piece = transfers[index];
          const std::size_t start = chunk->words.size();
          chunk->words.resize(start + (piece.elements + sizeof(std::uint64_t) - 1) / sizeof(std::uint64_t));
          arena_.region().read(
              piece.source - arena_.region().data(),
              std::as_writable_bytes(std::span(chunk->words).subspan(start)).first(piece.elements));
          chunk->digest += seen[index].read;
        }
      },
      [chunk, answer](const Failure& failure) {
        answer(failure ? Message(Error{ErrorCode::failed, *failure}) : std::move(*chunk));
      });
} catch (const std::invalid_argument& error) {
  answer(Error{ErrorCode::failed, error.what()});
}

}  // namespace baton::worker

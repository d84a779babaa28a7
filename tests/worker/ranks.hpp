#pragma once

#include <gtest/gtest.h>

#include <bit>
#include <random>

#include "tests/weights/models.hpp"
#include "worker/arena.hpp"
#include "worker/device_kernels.hpp"
#include "worker/intake.hpp"

// The parts of a worker that touch weights, with no socket between them and the trainer.
namespace baton::worker {

using Bytes = std::vector<std::byte>;
using Floats = std::vector<float>;

inline constexpr std::uint64_t kBucket = 4096;

using MakeKernels = std::function<std::unique_ptr<kernels::Kernels>()>;

/// Why the device cannot be used; nothing if it can.
inline std::optional<std::string> absence_of(const std::string& device) {
  try {
    make_kernels(device, 1);
    return std::nullopt;
  } catch (const std::exception& error) {
    EXPECT_EQ(std::getenv("BATON_REQUIRE_GPU"), nullptr) << error.what();
    return error.what();
  }
}

/// An FP32 model, and the parts of it that its ranks hold.
struct Trainer {
  Trainer(const weights::Manifest& manifest, unsigned seed, float deviation = 1) : random(seed) {
    std::normal_distribution<float> normal(0, deviation);
    for (const weights::Parameter& parameter : manifest.parameters()) {
      std::ranges::generate(model.emplace_back(parameter.matrix.rows * parameter.matrix.columns),
                            [&] { return normal(random); });
    }
    listed = weights::master_weights(manifest);
  }

  /// Halves a random one of each parameter's parts, along a random axis, until each rank has one.
  void spread(std::size_t ranks) {
    offers.assign(ranks, {});
    memory.assign(ranks, {});
    for (std::size_t index = 0; index < listed.size(); ++index) {
      weights::Source source = listed[index];
      std::vector<weights::Part> parts{{weights::Shape(source.shape.size()), source.shape}};
      while (parts.size() < ranks) {
        weights::Part& old = parts[random() % parts.size()];
        weights::Part rest = old;
        const std::size_t axis = random() % source.shape.size();
        old.shape[axis] = random() % (old.shape[axis] + 1);
        rest.offsets[axis] += old.shape[axis];
        rest.shape[axis] -= old.shape[axis];
        parts.push_back(rest);
      }
      for (std::size_t rank = 0; rank < ranks; ++rank) {
        source.part = ranks > 1 ? std::optional(parts[rank]) : std::nullopt;
        offers[rank].push_back(source);
        copy_part(model[index], source.shape, parts[rank], 0, 0, memory[rank].emplace_back());
      }
    }
  }

  static void copy_part(const Floats& whole, const weights::Shape& shape, const weights::Part& part,
                        std::size_t axis, std::uint64_t position, Floats& into) {
    if (axis == shape.size()) {
      into.push_back(whole[position]);
      return;
    }
    for (std::uint64_t step = 0; step < part.shape[axis]; ++step) {
      copy_part(whole, shape, part, axis + 1, position * shape[axis] + part.offsets[axis] + step, into);
    }
  }

  std::mt19937 random;
  std::vector<Floats> model;
  weights::Offer listed;
  std::vector<weights::Offer> offers;
  std::vector<std::vector<Floats>> memory;
};

struct Rank {
  Rank(const weights::Manifest& manifest, const weights::Parallel& parallel, int rank,
       const std::string& device, kernels::Layout layout, const MakeKernels& make, bool fuses = false)
      : shard(manifest, parallel, rank),
        destinations(shard, kBucket),
        kernels(make()),
        arena(shard, destinations, layout, *kernels, device, kBucket),
        staging(device, kBucket, true, false),
        intake(shard, destinations, arena.region(), staging, {make(), make()}, device, true,
               fuses ? arena.fused_experts() : nullptr) {
    staging.region->allocate();
    arena.wake();
  }

  void pull(const Trainer& trainer) {
    plan = intake.make_plan(trainer.offers);
    arena.to_canonical();
    intake.begin(plan);
    for (std::size_t bucket = 0; bucket < plan->trainer_buckets; ++bucket) {
      const std::vector<Floats>& tensors = trainer.memory[plan->buckets[bucket].origin];
      deliver(bucket, [&](const FillPiece& piece) {
        const auto bytes =
            std::as_bytes(std::span(tensors[piece.tensor])).subspan(piece.offset, piece.length);
        return Bytes(bytes.begin(), bytes.end());
      });
    }
  }

  void pull_scales(const std::vector<std::unique_ptr<Rank>>& ranks) {
    for (std::size_t bucket = plan->trainer_buckets; bucket < plan->buckets.size(); ++bucket) {
      Rank& sibling = *ranks[plan->buckets[bucket].origin];
      deliver(bucket, [&](const FillPiece& piece) {
        return sibling.read(sibling.destinations.shared_arrays[piece.tensor].offset + piece.offset,
                            piece.length);
      });
    }
  }

  void deliver(std::size_t bucket, const std::function<Bytes(const FillPiece&)>& bytes_of) {
    const protocol::Fill fill = intake.fill_request(*plan, {}, bucket);
    std::vector<kernels::Digest> sent;
    for (std::size_t index = 0; index < count_pieces(fill); ++index) {
      const FillPiece piece = piece_of(fill, index);
      const Bytes bytes = bytes_of(piece);
      staging.region->write(piece.staging_offset, bytes);
      const kernels::Transfer read{bytes.data(),          nullptr,   bytes.size(),  kernels::DType::uint8,
                                   kernels::DType::uint8, piece.key, piece.position};
      kernels::TransferDigests digests{};
      reference->transfer({&read, 1}, {&digests, 1}, kernels::Reuse::soon);
      sent.push_back(digests.read);
    }
    intake.absorb(bucket, sent);
  }

  Bytes read(std::uint64_t offset, std::uint64_t size) {
    Bytes bytes(size);
    arena.region().read(offset, bytes);
    return bytes;
  }

  /// Without the padding between arrays.
  Bytes contents() {
    Bytes bytes;
    for (const weights::HeldParameter& held : shard.parameters()) {
      for (const weights::StoredArray& array : held.arrays) {
        std::ranges::copy(read(array.offset, array.bytes()), std::back_inserter(bytes));
      }
    }
    return bytes;
  }

  std::optional<std::string> digest_fault() { return intake.ledger().digest_fault(arena.read_back()); }

  weights::Shard shard;
  weights::Destinations destinations;
  std::unique_ptr<kernels::Kernels> kernels;
  std::unique_ptr<kernels::Kernels> reference = kernels::make_reference_kernels();
  Arena arena;
  Staging staging;
  Intake intake;
  std::shared_ptr<const weights::Plan> plan;
};

}  // namespace baton::worker

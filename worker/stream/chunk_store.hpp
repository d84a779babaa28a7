#pragma once

#include <memory>
#include <optional>

#include "memory/shared_file.hpp"
#include "worker/stream/delta.hpp"
#include "worker/stream/image.hpp"

namespace baton::worker::stream {

/// A mirror's bytes, and for each chunk the delta that led to them, which is passed on as it came.
class ChunkStore {
 public:
  const memory::SharedFile& file() const { return file_; }

  /// Forgets all that it held.
  void lay_out(Image image);
  /// Throws for a delta to a base that it does not hold, or a result with the wrong digest, and then holds
  /// what it held.
  void take(std::uint64_t index, protocol::Version version, protocol::Chunk chunk);
  /// Of a chunk that it has taken: a delta if it has one from `base`, and otherwise the whole.
  protocol::Chunk give(std::uint64_t index, const std::optional<protocol::ChunkBase>& base) const;

 private:
  struct Record {
    std::optional<protocol::ChunkBase> content;
    /// Set if `delta` leads from there to `content`.
    std::optional<protocol::ChunkBase> base;
    Words delta;
  };

  void read(std::uint64_t index, Words& into) const;

  memory::SharedFile file_;
  std::unique_ptr<kernels::Kernels> kernels_ = kernels::make_simd_kernels(1);
  Image image_;
  std::vector<Record> records_;
};

}  // namespace baton::worker::stream

#include "worker/stream/chunk_store.hpp"

#include <fmt/core.h>

namespace baton::worker::stream {

using namespace protocol;

void ChunkStore::lay_out(Image image) {
  image_ = std::move(image);
  records_.assign(image_.chunks(), {});
  file_.clear(image_.bytes());
}

void ChunkStore::take(std::uint64_t index, Version version, Chunk chunk) {
  // One for all the stores that a thread works on.
  thread_local Words held;
  Record& record = records_.at(index);
  if (chunk.base && chunk.base != record.content) {
    throw std::invalid_argument(
        fmt::format("it is a delta from a base of version {} that is not held", chunk.base->version));
  }
  if (record.content) {
    read(index, held);
  }
  if (chunk.base) {
    apply_delta(chunk.words, held);
  }
  const std::span<const std::uint64_t> fresh = chunk.base ? held : chunk.words;
  if (fresh.size() != image_.words_in(index) || digest_of_chunk(*kernels_, index, fresh) != chunk.digest) {
    throw std::invalid_argument("it does not have the digest that the trainer's worker gave it");
  }
  // A write that fails leaves a chunk that is nobody's base.
  Record before = std::exchange(record, {});
  if (!chunk.words.empty()) {
    file_.write(index * kChunkBytes, std::as_bytes(fresh));
  }
  record.content = {version, chunk.digest};
  if (record.content == before.content) {
    // After a retry, hosts that missed the first attempt still need the older delta.
    record = std::move(before);
  } else if (chunk.base) {
    record = {record.content, before.content, std::move(chunk.words)};
  } else if (auto delta = before.content ? make_delta(held, fresh) : std::nullopt) {
    record = {record.content, before.content, std::move(*delta)};
  }
}

Chunk ChunkStore::give(std::uint64_t index, const std::optional<ChunkBase>& base) const {
  const Record& record = records_.at(index);
  Chunk chunk{.digest = record.content.value().digest};
  if (base == record.content) {
    chunk.base = base;
  } else if (base && base == record.base) {
    chunk.base = base;
    chunk.words.assign(record.delta.begin(), record.delta.end());
  } else {
    read(index, chunk.words);
  }
  return chunk;
}

void ChunkStore::read(std::uint64_t index, Words& into) const {
  into.resize(image_.words_in(index));
  file_.read(index * kChunkBytes, std::as_writable_bytes(std::span(into)));
}

}  // namespace baton::worker::stream

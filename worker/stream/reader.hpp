#pragma once

#include <map>
#include <memory>

#include "memory/shared_file.hpp"
#include "process/background.hpp"
#include "protocol/time.hpp"
#include "worker/peers.hpp"
#include "worker/staging.hpp"
#include "worker/stream/delta.hpp"
#include "worker/stream/image.hpp"

namespace baton::worker::stream {

/// A mirror on this host, as an engine's worker sees it.
struct View {
  protocol::Address holder;
  int source;
  std::uint64_t revision;
  Image image;
  /// The reader's thread fetches it when it first reads.
  std::optional<memory::SharedFile> file;
};

/// Writes buckets into an engine's staging buffer, as a trainer would, on a thread of its own. Pieces are cut
/// from a private copy of each chunk whose digest has been checked, so no change to a mirror can slip in.
class Reader {
 public:
  using Digests = std::map<std::uint64_t, kernels::Digest>;

  Reader(process::Loop& loop, Staging& staging, protocol::Duration timeout);

  /// Replies with a Filled. `digests` has each chunk that the pieces lie in.
  void read(std::shared_ptr<View> view, protocol::Fill fill, Digests digests, OnReply on_reply);
  /// Likewise, for scales that have come in parts, each with some whole pieces back to back.
  void place(protocol::Fill fill, std::vector<protocol::Chunk> parts, OnReply on_reply);
  /// Replies once all earlier work has ended.
  void pass(protocol::Message reply, OnReply on_reply);

 private:
  /// Returns each piece's digest, having put the pieces in `bucket`, which stands for the fill's extent.
  using Assemble = std::function<std::vector<kernels::Digest>(const protocol::Fill&, std::byte* bucket)>;

  void run(protocol::Fill fill, Assemble assemble, OnReply on_reply);
  const std::byte* checked_copy(View& view, std::uint64_t chunk, kernels::Digest digest);

  Staging& staging_;
  protocol::Duration timeout_;
  // Only the background thread uses these.
  std::unique_ptr<kernels::Kernels> kernels_;
  std::vector<std::byte> bucket_;
  Words chunk_;
  /// The source and chunk in `chunk_`, which the next bucket often begins with.
  std::optional<std::pair<int, std::uint64_t>> copied_;
  process::Background background_;
};

}  // namespace baton::worker::stream

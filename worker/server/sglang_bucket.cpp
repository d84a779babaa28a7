#include "worker/server/sglang_bucket.hpp"

#include <algorithm>
#include <boost/beast/core/detail/base64.hpp>

#include "worker/server/sglang_pickle.hpp"

namespace baton::worker::server::sglang {
namespace {

using namespace pickle;

constexpr std::uint8_t kProtocol = 4;
/// The only one that PyTorch's restricted unpickler reads.
constexpr std::uint8_t kArchiveProtocol = 2;
constexpr std::string_view kArchiveMagic = "\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";
constexpr std::uint64_t kArchiveVersion = 1001;

Value shape_of(const weights::Shape& shape) {
  std::vector<Value> sizes;
  std::ranges::transform(shape, std::back_inserter(sizes), integer);
  return tuple(sizes);
}

/// The buffer is whole before it is named to the server and outlives it, so there is no event to wait for
/// and no counter of references. PyTorch passes over a counter's file that does not exist.
Value shared_tensor(const memory::IpcTicket& ticket, std::uint64_t size) {
  return call(global("sglang.srt.utils.patch_torch", "_rebuild_cuda_tensor_modified"),
              {global("torch", "Tensor"), shape_of({size}), /*stride=*/shape_of({1}), /*offset=*/integer(0),
               global("torch.storage", "TypedStorage"), global("torch", "uint8"), text(ticket.gpu_uuid),
               bytes(ticket.handle), integer(size), /*storage_offset=*/integer(0),
               /*requires_grad=*/boolean(false), bytes("/baton-no-counter"), /*counter_offset=*/integer(0),
               /*event=*/bytes(""), /*wait_for_event=*/boolean(false)});
}

/// What `torch.save` wrote for one storage before it used ZIP files, and what tensors are still pickled as.
std::string archive(const memory::Region& buffer, std::uint64_t size) {
  const Value key = text("0");
  std::string data;
  for (const Value& part :
       {long_integer(kArchiveMagic), integer(kArchiveVersion), dict({{"little_endian", boolean(true)}}),
        persistent(tuple(
            {text("storage"), global("torch", "ByteStorage"), key, text("cpu"), integer(size), none()})),
        list({key})}) {
    data += dump(part, kArchiveProtocol);
  }
  data += little_endian(size, sizeof(size));
  data.resize(data.size() + size);
  buffer.read(0, std::as_writable_bytes(std::span(data).last(size)));
  return data;
}

Value copied_tensor(const memory::Region& buffer, std::uint64_t size) {
  return call(global("torch._utils", "_rebuild_tensor"),
              {call(global("torch.storage", "_load_from_bytes"), {bytes(archive(buffer, size))}),
               /*offset=*/integer(0), shape_of({size}), /*stride=*/shape_of({1})});
}

Value metadata_of(const weights::WindowTensor& tensor) {
  return call(global("sglang.srt.weight_sync.tensor_bucket", "FlattenedTensorMetadata"),
              {text(tensor.name), shape_of(tensor.shape), global("torch", name_of(tensor.dtype)),
               integer(tensor.offset), integer(tensor.offset + tensor.bytes), integer(tensor.bytes)});
}

std::string to_base64(std::string_view data) {
  namespace base64 = boost::beast::detail::base64;
  std::string encoded(base64::encoded_size(data.size()), '\0');
  base64::encode(encoded.data(), data.data(), data.size());
  return encoded;
}

}  // namespace

std::string serialize_bucket(const Loading& loading, const weights::Window& window) {
  std::vector<Value> metadata;
  std::uint64_t used = 0;
  for (const weights::WindowTensor& tensor : window) {
    metadata.push_back(metadata_of(tensor));
    used = std::max(used, tensor.offset + tensor.bytes);
  }
  // PyTorch may still have the storage of an earlier window open, so each names the whole buffer.
  const Value bucket =
      dict({{"flattened_tensor", loading.ticket ? shared_tensor(*loading.ticket, loading.buffer.size())
                                                : copied_tensor(loading.buffer, used)},
            {"metadata", list(metadata)}});
  return to_base64(dump(bucket, kProtocol));
}

}  // namespace baton::worker::server::sglang

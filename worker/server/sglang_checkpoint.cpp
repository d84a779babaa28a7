#include "worker/server/sglang_checkpoint.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <boost/json/serialize.hpp>
#include <boost/json/value_from.hpp>

#include "worker/server/sglang_pickle.hpp"

namespace baton::worker::server::sglang {
namespace {

namespace json = boost::json;

constexpr std::size_t kWidestElement = 8;

std::string_view safetensors_name(kernels::DType dtype) {
  using enum kernels::DType;
  switch (dtype) {
    case uint8:
      return "U8";
    case int8:
      return "I8";
    case int16:
      return "I16";
    case int32:
      return "I32";
    case int64:
      return "I64";
    case boolean:
      return "BOOL";
    case float8_e4m3:
      return "F8_E4M3";
    case float16:
      return "F16";
    case bfloat16:
      return "BF16";
    case float32:
      return "F32";
    case float64:
      break;
  }
  return "F64";
}

/// The format allows no gaps, so only this order keeps every tensor aligned.
weights::Window widest_first(std::span<const weights::Window> windows) {
  weights::Window tensors;
  for (const weights::Window& window : windows) {
    tensors.insert(tensors.end(), window.begin(), window.end());
  }
  std::ranges::stable_sort(tensors, std::greater(),
                           [](const weights::WindowTensor& tensor) { return size_of(tensor.dtype); });
  return tensors;
}

}  // namespace

RamCheckpoint::RamCheckpoint(const Loading& loading) : loading_(loading) {
  json::object entries;
  std::uint64_t bytes = 0;
  for (const weights::WindowTensor& tensor : widest_first(loading.windows)) {
    entries[tensor.name] = {{"dtype", safetensors_name(tensor.dtype)},
                            {"shape", json::value_from(tensor.shape)},
                            {"data_offsets", json::array{bytes, bytes + tensor.bytes}}};
    offsets_[tensor.target] = std::exchange(bytes, bytes + tensor.bytes);
  }
  std::string header = json::serialize(entries);
  header.resize(weights::round_up(header.size(), kWidestElement), ' ');
  header.insert(0, pickle::little_endian(header.size(), sizeof(std::uint64_t)));
  for (auto& [target, offset] : offsets_) {
    offset += header.size();
  }

  memory_ = memory::reserve_region("cpu", header.size() + bytes);
  file_ = memory_->allocate();
  memory_->write(0, std::as_bytes(std::span(header)));

  std::filesystem::remove_all(folder());
  std::filesystem::create_directory(folder());
  std::filesystem::create_symlink(fmt::format("/proc/{}/fd/{}", ::getpid(), file_.get()),
                                  folder() / "model.safetensors");
}

RamCheckpoint::~RamCheckpoint() {
  std::error_code ignored;
  std::filesystem::remove_all(folder(), ignored);
}

void RamCheckpoint::add(const weights::Window& window) {
  for (const weights::WindowTensor& tensor : window) {
    loading_.buffer.read(tensor.offset, {memory_->data() + offsets_.at(tensor.target), tensor.bytes});
  }
}

}  // namespace baton::worker::server::sglang

#include "worker/server/dialect.hpp"

namespace baton::worker::server {

std::unique_ptr<Dialect> speak_sglang(const protocol::Start& /*settings*/, const Loading& /*loading*/) {
  throw std::runtime_error("SGLang is not supported yet");
}

}  // namespace baton::worker::server

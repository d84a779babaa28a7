#pragma once

#include "worker/server/dialect.hpp"

namespace baton::worker::server::sglang {

/// A window as SGLang's `flattened_bucket`: a pickle, in base64. On a GPU it points to the buffer. On the
/// host it holds the bytes, since SGLang's unpickler can open no shared memory but PyTorch's own.
std::string serialize_bucket(const Loading& loading, const weights::Window& window);

}  // namespace baton::worker::server::sglang

// baton-example-client ENDPOINT FILE.safetensors TOKEN...
//
// Publishes the file to `baton serve` on one CPU slot, and prints what follows the tokens as JSON. Its
// messages are in docs/protocol.md. It cannot run a model, so the job needs `update.probe: false`.

#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <baton/connection.hpp>
#include <cstring>
#include <fstream>
#include <iostream>
#include <map>
#include <span>
#include <sstream>

namespace {

namespace json = boost::json;
using baton::client::Connection;
using baton::client::Message;
using std::uint64_t;

void require(bool holds, const std::string& otherwise) {
  if (!holds) {
    throw std::runtime_error(otherwise);
  }
}

uint64_t splitmix(uint64_t seed, uint64_t index) {
  uint64_t x = seed + (index + 1) * 0x9E3779B97F4A7C15U;
  x = (x ^ (x >> 30U)) * 0xBF58476D1CE4E5B9U;
  x = (x ^ (x >> 27U)) * 0x94D049BB133111EBU;
  return x ^ (x >> 31U);
}

uint64_t digest(std::string_view bytes, uint64_t key, uint64_t position) {
  uint64_t sum = 0;
  for (const char byte : bytes) {
    const uint64_t value = uint64_t{static_cast<unsigned char>(byte)} << (8 * (position % 4));
    const uint64_t word_factor = (splitmix(0, position % 4096 / 4) & 0xFFFFFFFFU) | 1U;
    sum += value * word_factor * (splitmix(key, position / 4096) | 1U);
    ++position;
  }
  return sum;
}

std::span<char> map_staging(const std::string& path) {
  sockaddr_un address{};
  address.sun_family = AF_UNIX;
  path.copy(address.sun_path, sizeof address.sun_path - 1);
  const int stream = ::socket(AF_UNIX, SOCK_STREAM, 0);
  require(::connect(stream, reinterpret_cast<sockaddr*>(&address), sizeof address) == 0 &&
              ::write(stream, "staging\n", 8) == 8,
          "cannot reach " + path);
  uint64_t size = 0;
  iovec payload{&size, sizeof size};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  msghdr answer{nullptr, 0, &payload, 1, control.data(), control.size(), 0};
  require(::recvmsg(stream, &answer, 0) == sizeof size && CMSG_FIRSTHDR(&answer) != nullptr,
          "the worker gave no staging buffer");
  int descriptor = 0;
  std::memcpy(&descriptor, CMSG_DATA(CMSG_FIRSTHDR(&answer)), sizeof descriptor);
  void* const mapped = ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
  ::close(descriptor);
  ::close(stream);
  require(mapped != MAP_FAILED, "cannot map the staging buffer");
  return {static_cast<char*>(mapped), size};
}

/// Answers the worker from a safetensors file: 8 bytes of length, a JSON header, and the tensors' bytes.
class Publisher {
 public:
  explicit Publisher(const std::string& path) {
    file_ = (std::ostringstream() << std::ifstream(path, std::ios::binary).rdbuf()).str();
    uint64_t length = 0;
    require(file_.copy(reinterpret_cast<char*>(&length), 8) == 8, "cannot read " + path);
    boost::system::error_code error;
    json::value header = json::parse(std::string_view(file_).substr(8, length), error);
    require(header.is_object(), path + " is not a safetensors file");
    header.as_object().erase("__metadata__");
    const std::map<std::string, const char*> dtypes{{"F32", "float32"}, {"BF16", "bfloat16"}};
    for (const auto& [name, entry] : header.as_object()) {
      const auto dtype = dtypes.find(json::value_to<std::string>(entry.at("dtype")));
      require(dtype != dtypes.end(), std::string(name) + " is neither F32 nor BF16");
      const auto [begin, end] = json::value_to<std::array<uint64_t, 2>>(entry.at("data_offsets"));
      require(begin <= end && end <= file_.size() - 8 - length, path + " is cut short");
      tensors_.push_back(std::string_view(file_).substr(8 + length + begin, end - begin));
      listed_.push_back({{"name", name}, {"dtype", dtype->second}, {"shape", entry.at("shape")}});
    }
  }

  void serve(Connection& worker, const Message& request) {
    if (request.header.at("type") == "offer_weights") {
      if (staging_.empty()) {
        staging_ = map_staging(json::value_to<std::string>(request.body().at("memory_socket")));
      }
      worker.reply(request, "offer", {{"revision", 1}, {"tensors", listed_}});
      return;
    }
    std::vector<uint64_t> digests;
    for (const auto& [tensor, offset, length, to, key, position] :
         request.array<std::array<uint64_t, 6>>(request.body().at("pieces"))) {
      const std::string_view piece = tensors_.at(tensor).substr(offset, length);
      require(to + length <= staging_.size(), "a piece is out of bounds");
      piece.copy(staging_.data() + to, length);
      if (request.body().at("digest") == true) {
        digests.push_back(digest(piece, key, position));
      }
    }
    Message arrays;
    const json::object body{{"digests", arrays.attach(digests, "uint64")}};
    worker.reply(request, "filled", body, std::move(arrays));
  }

 private:
  std::string file_;
  std::vector<std::string_view> tensors_;
  json::array listed_;
  std::span<char> staging_;
};

json::object generate(Connection& service, const json::value& welcome,
                      const std::vector<std::int32_t>& prompt) {
  Message request;
  const json::object sample{{"id", 0},
                            {"row", 0},
                            {"seed", 1},
                            {"prompt", request.attach(prompt, "int32")},
                            {"response", request.attach<std::int32_t>({}, "int32")},
                            {"logprobs", request.attach<float>({}, "float32")},
                            {"versions", request.attach<std::int32_t>({}, "int32")},
                            {"finish", "unfinished"}};
  json::object sampling{{"stop_tokens", welcome.at("stop_tokens")}};
  for (const char* key : {"max_new_tokens", "temperature", "top_p"}) {
    sampling[key] = welcome.at("job").at("rollout").at(key);
  }
  const Message reply = service.call(
      "generate", {{"samples", json::array(1, sample)}, {"sampling", sampling}}, std::move(request));
  const json::value& answer = reply.body().at("samples").at(0);
  return {{"response", json::value_from(reply.array<std::int32_t>(answer.at("response")))},
          {"logprobs", json::value_from(reply.array<float>(answer.at("logprobs")))},
          {"versions", json::value_from(reply.array<std::int32_t>(answer.at("versions")))}};
}

}  // namespace

int main(int argc, char** argv) try {
  require(argc > 3, "usage: baton-example-client ENDPOINT FILE.safetensors TOKEN...");
  Publisher publisher(argv[2]);
  std::vector<std::int32_t> prompt;
  std::transform(argv + 3, argv + argc, std::back_inserter(prompt),
                 [](const char* word) { return std::stoi(word); });

  zmq::context_t context;
  Connection service(context, argv[1]);
  const json::object hello{{"role", "trainer"}, {"index", 0}};
  const json::object welcome = service.call("hello", hello).body().as_object();
  require(welcome.at("ranks") == 1 && welcome.at("device") == "cpu",
          "this client is one trainer rank on a CPU slot");
  require(welcome.at("job").at("update").at("probe") == false, "this client needs update.probe: false");
  Connection worker(context, json::value_to<std::string>(welcome.at("worker")));
  worker.call("hello", hello);

  const json::object version{{"version", welcome.at("version")}};
  service.call("pause_generation", version);
  Message updated = service.call("update_weights", version, {}, &worker,
                                 [&](const Message& request) { publisher.serve(worker, request); });
  service.call("continue_generation", version);

  json::object result = generate(service, welcome, prompt);
  result["digest"] = updated.header["body"].as_object()["digest"];
  service.call("leave", json::object());
  std::cout << result << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}

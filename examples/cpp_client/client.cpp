// baton-example-client ENDPOINT FILE.safetensors TOKEN...
//
// Publishes the file to `baton serve` on one CPU slot, and prints what follows the tokens as JSON. It uses
// none of Baton's headers: all that it knows is in docs/protocol.md. It cannot run a model, so the job needs
// `update.probe: false`.

#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <boost/json.hpp>
#include <cstring>
#include <fstream>
#include <iostream>
#include <map>
#include <random>
#include <span>
#include <sstream>
#include <zmq_addon.hpp>

namespace {

namespace json = boost::json;
using std::uint64_t;

constexpr std::chrono::minutes kPatience{10};

void require(bool holds, const std::string& otherwise) {
  if (!holds) {
    throw std::runtime_error(otherwise);
  }
}

/// A header, and the frames that its arrays refer to.
struct Message {
  template <class T>
  json::object attach(const std::vector<T>& values, const char* dtype) {
    frames.emplace_back(values.data(), values.size() * sizeof(T));
    return {{"frame", frames.size() - 1}, {"dtype", dtype}};
  }

  template <class T>
  std::vector<T> array(const json::value& reference) const {
    const zmq::message_t& frame = frames.at(reference.at("frame").to_number<std::size_t>());
    std::vector<T> values(frame.size() / sizeof(T));
    std::copy_n(frame.data<char>(), values.size() * sizeof(T), reinterpret_cast<char*>(values.data()));
    return values;
  }

  const json::value& body() const { return header.at("body"); }

  json::object header;
  /// The first is the header's.
  std::vector<zmq::message_t> frames = std::vector<zmq::message_t>(1);
};

class Connection {
 public:
  Connection(zmq::context_t& context, const std::string& endpoint)
      : socket_(context, zmq::socket_type::dealer) {
    socket_.set(zmq::sockopt::linger, 0);
    socket_.connect(endpoint);
  }

  void send(const char* type, json::value body, Message message) {
    message.header.insert({{"protocol", 1}, {"incarnation", incarnation_}, {"type", type}});
    message.header["body"] = std::move(body);
    message.frames[0] = zmq::message_t(json::serialize(message.header));
    zmq::send_multipart(socket_, message.frames);
  }

  Message receive() {
    Message message{{}, {}};
    require(zmq::recv_multipart(socket_, std::back_inserter(message.frames)).has_value(), "nothing came");
    message.header = json::parse(message.frames[0].to_string_view()).as_object();
    return message;
  }

  /// Until the reply comes, `serve` is called for each request that arrives at `other`.
  Message call(const char* type, json::value body, Message message = {}, Connection* other = nullptr,
               const std::function<void(const Message&)>& serve = {}) {
    message.header["id"] = ++last_id_;
    send(type, std::move(body), std::move(message));
    std::vector<zmq::pollitem_t> items{{socket_.handle(), 0, ZMQ_POLLIN, 0}};
    if (other != nullptr) {
      items.push_back({other->socket_.handle(), 0, ZMQ_POLLIN, 0});
    }
    while (zmq::poll(items, kPatience) > 0) {
      if (other != nullptr && items[0].revents == 0) {
        serve(other->receive());
        continue;
      }
      Message reply = receive();
      require(reply.header.at("type") != "error", type + (": " + json::serialize(reply.body())));
      return reply;
    }
    throw std::runtime_error(type + std::string(": no reply came"));
  }

 private:
  zmq::socket_t socket_;
  std::string incarnation_ = std::to_string(::getpid()) + "-" + std::to_string(std::random_device()());
  uint64_t last_id_ = 0;
};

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
    json::error_code error;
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
    Message reply{{{"reply_to", request.header.at("id")}}};
    if (request.header.at("type") == "offer_weights") {
      if (staging_.empty()) {
        staging_ = map_staging(json::value_to<std::string>(request.body().at("memory_socket")));
      }
      worker.send("offer", {{"revision", 1}, {"tensors", listed_}}, std::move(reply));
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
    const json::object body{{"digests", reply.attach(digests, "uint64")}};
    worker.send("filled", body, std::move(reply));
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

// libFuzzer's way in: baton-fuzz CORPUS_FOLDER [FLAGS]. The folder's name is the target's.

#include <fmt/core.h>

#include <array>
#include <cstdint>
#include <fstream>
#include <random>

#include "tests/fuzz/targets.hpp"

namespace {

baton::fuzz::Target target;

constexpr std::string_view kDigits = "0123456789";
constexpr std::array kEdgeNumbers{"0",
                                  "-1",
                                  "1",
                                  "3",
                                  "0.5",
                                  "-0.0",
                                  "1e999",
                                  "1e-320",
                                  "2147483647",
                                  "2147483648",
                                  "4294967296",
                                  "4611686018427387904",
                                  "9223372036854775807",
                                  "9223372036854775808",
                                  "18446744073709551615"};

/// Puts an edge in the place of one number, or of all that equal it, since sizes are often given twice.
std::string with_edge_number(std::string text, std::minstd_rand& random) {
  const std::size_t digit = text.find_first_of(kDigits, random() % (text.size() + 1));
  if (digit == std::string::npos) {
    return text;
  }
  const std::size_t start = text.find_last_not_of(kDigits, digit) + 1;
  const std::string number = text.substr(start, text.find_first_not_of(kDigits, digit) - start);
  const std::string_view edge = kEdgeNumbers.at(random() % kEdgeNumbers.size());
  if (random() % 2 == 0) {
    return text.replace(start, number.size(), edge);
  }
  for (auto at = text.find(number); at != std::string::npos; at = text.find(number, at + edge.size())) {
    text.replace(at, number.size(), edge);
  }
  return text;
}

}  // namespace

extern "C" int LLVMFuzzerInitialize(int* /*count*/, char*** arguments) {
  const std::filesystem::path corpus = (*arguments)[1];
  target = baton::fuzz::target_named(corpus.filename().native());
  std::filesystem::create_directories(corpus);
  int number = 0;
  for (const std::string& seed : target.seeds()) {
    std::ofstream(corpus / fmt::format("seed-{}", ++number), std::ios::binary) << seed;
  }
  return 0;
}

extern "C" std::size_t LLVMFuzzerMutate(std::uint8_t* data, std::size_t size, std::size_t room);

/// Coverage does not lead to the edges of numbers, as the libraries that read them are not instrumented.
extern "C" std::size_t LLVMFuzzerCustomMutator(std::uint8_t* data, std::size_t size, std::size_t room,
                                               unsigned seed) {
  std::minstd_rand random(seed);
  if (random() % 4 != 0) {
    return LLVMFuzzerMutate(data, size, room);
  }
  return with_edge_number({data, data + size}, random).copy(reinterpret_cast<char*>(data), room);
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  target.check({reinterpret_cast<const char*>(data), size});
  return 0;
}

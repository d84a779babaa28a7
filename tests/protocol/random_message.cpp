// Fields are found from the structs themselves, so that one which fields.hpp leaves out is noticed.

#include "tests/protocol/random_message.hpp"

#include <algorithm>
#include <boost/describe/enumerators.hpp>
#include <boost/mp11/algorithm.hpp>
#include <boost/pfr/core.hpp>
#include <cmath>
#include <random>
#include <ranges>

namespace baton::protocol {
namespace {

namespace mp11 = boost::mp11;

template <class T>
concept Optional = mp11::mp_similar<T, std::optional<int>>::value;

class Filler {
 public:
  explicit Filler(std::uint64_t seed) : random_(seed) {}

  void fill(bool& flag) { flag = below(2) == 1; }
  void fill(Json& json) { json.text = one_of({"null", "{}", R"({"a":[1,"]\"",{"b":true}]})"}); }

  void fill(std::string& text) {
    for (auto left = below(5); left > 0; --left) {
      text += one_of({"a", "\"", "\\", "\n", ",", "}", "é", "😀", std::string_view("\0", 1)});
    }
  }

  void fill(Metrics& metrics) {
    for (auto left = below(3); left > 0; --left) {
      std::string name;
      fill(name);
      fill(metrics[name]);
    }
  }

  template <class T>
  void fill(T& value) {
    if constexpr (std::is_floating_point_v<T>) {
      value = std::ldexp(static_cast<T>(static_cast<std::int64_t>(random_())), -static_cast<int>(below(128)));
    } else if constexpr (boost::describe::has_describe_enumerators<T>::value) {
      value = static_cast<T>(below(mp11::mp_size<boost::describe::describe_enumerators<T>>::value));
    } else if constexpr (std::is_scalar_v<T>) {
      const std::uint64_t bits = random_();
      value = static_cast<T>(below(2) == 1 ? bits : bits % 4);
    } else if constexpr (Optional<T>) {
      if (below(3) > 0) {
        fill(value.emplace());
      }
    } else if constexpr (std::ranges::range<T>) {
      for (auto left = below(4); left > 0; --left) {
        fill(value.emplace_back());
      }
    } else {
      boost::pfr::for_each_field(value, [this](auto& field) { this->fill(field); });
    }
  }

 private:
  std::uint64_t below(std::uint64_t end) { return random_() % end; }
  std::string_view one_of(std::initializer_list<std::string_view> choices) {
    return choices.begin()[below(choices.size())];
  }

  std::mt19937_64 random_;
};

template <class T>
bool same(const T& left, const T& right) {
  if constexpr (std::is_same_v<T, double>) {
    return std::abs(left - right) <= std::abs(left) * 1e-15;
  } else if constexpr (std::is_scalar_v<T>) {
    return left == right;
  } else if constexpr (std::is_same_v<T, Metrics::value_type>) {
    return left.first == right.first && same(left.second, right.second);
  } else if constexpr (std::is_same_v<T, std::optional<Json>>) {
    return left.value_or(Json{}).text == right.value_or(Json{}).text;
  } else if constexpr (Optional<T>) {
    return left && right ? same(*left, *right) : !left && !right;
  } else if constexpr (std::ranges::range<T>) {
    return std::equal(left.begin(), left.end(), right.begin(), right.end(), same<typename T::value_type>);
  } else {
    bool all = true;
    mp11::mp_for_each<mp11::mp_iota_c<boost::pfr::tuple_size_v<T>>>(
        [&](auto field) { all = all && same(boost::pfr::get<field>(left), boost::pfr::get<field>(right)); });
    return all;
  }
}

}  // namespace

Message random_message(std::size_t type, std::uint64_t seed) {
  return mp11::mp_with_index<std::variant_size_v<Message>>(type, [&](auto index) {
    Message message(std::in_place_index<index>);
    Filler(seed).fill(std::get<index>(message));
    return message;
  });
}

bool alike(const Message& left, const Message& right) {
  return left.index() == right.index() &&
         std::visit([&]<class T>(const T& fields) { return same(fields, std::get<T>(right)); }, left);
}

}  // namespace baton::protocol

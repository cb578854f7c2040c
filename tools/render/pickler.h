// Writes plain data as Python's pickle does, in protocol 4. Nothing that it writes can name a class
// or a function, so loading it runs no code.
#pragma once

#include <cstdint>
#include <ostream>
#include <string>
#include <string_view>

#include "absl/container/flat_hash_map.h"

namespace gputrace {

class Pickler {
 public:
  explicit Pickler(std::ostream& out) : out_(out) { out_ << "\x80\x04"; }
  Pickler(const Pickler&) = delete;
  Pickler& operator=(const Pickler&) = delete;
  ~Pickler() { out_ << '.'; }

  void Put(uint64_t number) {
    const bool small = number <= INT32_MAX;
    out_ << (small ? "J" : "\x8a\x08");
    Bytes(number & INT64_MAX, small ? 4 : 8);
  }

  // It must be UTF-8.
  void Put(std::string_view text) {
    Shared(texts_[std::string(text)], [&] {
      out_ << 'X';
      Bytes(text.size(), 4);
      out_ << text;
    });
  }

  void Field(std::string_view key, const auto& value) {
    Put(key);
    if constexpr (std::is_invocable_v<decltype(value)>) {
      value();
    } else {
      Put(value);
    }
  }

  // In each, `fill` writes the fields or the elements.
  void Dict(auto fill) { Within("}(", fill, 'u'); }
  void List(auto fill) { Within("](", fill, 'e'); }
  void Tuple(auto fill) { Within("(", fill, 't'); }

  // Writes one value if `id` is 0, and sets that. Otherwise it refers to the same value again.
  void Shared(uint32_t& id, auto write) {
    const bool first = id == 0;
    if (first) id = ++shared_;
    const uint32_t own = id;
    if (first) write();
    out_ << (first ? 'r' : 'j');
    Bytes(own - 1, 4);
  }

 private:
  void Bytes(uint64_t number, int count) {
    for (int i = 0; i < count; ++i) out_.put(static_cast<char>(number >> (8 * i)));
  }

  void Within(std::string_view begin, auto fill, char end) {
    out_ << begin;
    fill();
    out_ << end;
  }

  std::ostream& out_;
  absl::flat_hash_map<std::string, uint32_t> texts_;
  uint32_t shared_ = 0;
};

}  // namespace gputrace

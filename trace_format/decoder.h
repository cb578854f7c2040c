// Reads the records of one segment. Any bytes are safe as input.
#pragma once

#include <array>
#include <string_view>
#include <tuple>

#include "trace_format/encoder.h"

namespace gputrace::format {

class FieldDecoder {
 public:
  FieldDecoder(std::string_view in, CodingContext& state) : in_(in), state_(state) {}
  bool ok() const { return ok_; }

  void operator()(const char*, uint64_t& value) { value = Take(); }

  template <typename Enum>
    requires std::is_enum_v<Enum>
  void operator()(const char*, Enum& value) {
    value = static_cast<Enum>(std::min<uint64_t>(Take(), UINT8_MAX));
  }

  void operator()(const char*, std::string_view& text) {
    const uint64_t size = Take();
    ok_ &= size <= in_.size();
    text = in_.substr(0, size);
    in_.remove_prefix(text.size());
  }

  void operator()(const char* field, Blob& blob) { (*this)(field, blob.bytes); }

  void operator()(const char*, Key& key) {
    const uint64_t coded = Take();
    switch (coded & 3) {
      case kAsItIs:
        key.value = coded >> 2;
        return;
      case kDistance:
        state_.address += Unzigzag(coded >> 2);
        break;
      case kDistanceIn256s:
        state_.address += Unzigzag(coded >> 2) << 8;
        break;
      default:
        state_.address = Take();
    }
    key.value = state_.address;
  }

  void operator()(const char* field, Name& name) {
    const uint64_t coded = Take();
    if (coded == 0) return;
    const uint64_t shared = coded - 1;
    std::string_view rest;
    (*this)(field, rest);
    ok_ &= shared <= state_.name_size && shared + rest.size() <= kMaxNameSize;
    if (!ok_) return;
    rest.copy(state_.name.data() + shared, rest.size());
    state_.name_size = shared + rest.size();
    name.text = {state_.name.data(), state_.name_size};
  }

 private:
  uint64_t Take() {
    uint64_t value = 0;
    if (!in_.empty()) ok_ &= TakeVarint(in_, value);
    return value;
  }

  std::string_view in_;
  CodingContext& state_;
  bool ok_ = true;
};

class Decoder {
 public:
  Decoder(std::string_view records, uint64_t start_time) : in_(records) {
    state_.Restart(start_time);
    events_.Restart();
  }

  // Moves to the next record. False at the end, or at one that is cut short.
  [[gnu::always_inline]] bool Next() {
    if (in_.empty() || damaged_) return false;
    std::string_view rest = in_;
    damaged_ = !TakeFramed(rest, record_) || state_.time + record_.elapsed < record_.elapsed;
    if (damaged_) return false;
    in_ = rest;
    state_.time += record_.elapsed;
    return true;
  }

  uint64_t time() const { return state_.time; }
  // These two are for a type that is not known.
  uint8_t type() const { return record_.code; }
  std::string_view fields() const { return record_.fields; }
  bool damaged() const { return damaged_; }
  size_t unread() const { return in_.size(); }

  // Call once for every record. Passes it to `handle` unless it is malformed, and returns whether
  // its type is known. Its text lasts until the next record.
  template <typename Handler>
  [[gnu::always_inline]] bool Visit(Handler&& handle) {
    if (record_.code >= kFarEcho) return DecodeShaped(handle), true;
    const auto decode = kDecoders<std::remove_reference_t<Handler>>[record_.code];
    if (decode != nullptr) decode(*this, handle);
    return decode != nullptr;
  }

 private:
  template <typename Record>
  [[gnu::flatten]] void Fill(Record& record) {
    FieldDecoder fields(record_.fields, state_);
    Record::Fields(record, fields);
    damaged_ = !fields.ok();
    if constexpr (Repeatable<Record>) {
      if (const auto shape = Shape::Of(record)) state_.shapes.Add(*shape, record.key.value);
    }
  }

  // These two give null if the record is malformed.

  [[gnu::always_inline]] const Shape* TakeEcho(Key& key) {
    uint64_t back = events_.back_to_next();
    if (std::string_view rest = record_.fields; !rest.empty()) TakeVarint(rest, back);
    if (events_.Back(back) == nullptr) return nullptr;
    const Event event = events_.Echo(back);
    key.value = event.key();
    return &state_.shapes[event.shape()];
  }

  [[gnu::flatten]] const Shape* TakeRepeat(Key& key, Name& name) {
    std::string_view rest = record_.fields;
    size_t number = record_.code - kFirstRepeat;
    if (record_.code >= kFarRepeat) {
      number = static_cast<uint8_t>(rest[0]);
      rest.remove_prefix(1);
    }
    if (number >= state_.shapes.count()) return nullptr;
    state_.shapes.Rebase(number, state_.address);
    FieldDecoder fields(rest, state_);
    fields("key", key);
    if (record_.code == kNamedRepeat) {
      fields("name", name);
    } else if (Event::Fits(key.value)) {
      events_.Add(Event::Of(number, key.value));
    }
    state_.shapes.SetKey(number, key.value);
    return fields.ok() ? &state_.shapes[number] : nullptr;
  }

  [[gnu::always_inline]] void DecodeShaped(auto& handle) {
    Key key;
    Name name;
    const Shape* shape = record_.code < kFirstRepeat ? TakeEcho(key) : TakeRepeat(key, name);
    damaged_ = shape == nullptr;
    if (damaged_) return;
    if (shape->type == Acquire::kType) {
      Acquire record = {.key = key, .name = name};
      shape->Fill(record);
      handle(record);
    } else {
      Release record = {.key = key};
      shape->Fill(record);
      handle(record);
    }
  }

  template <typename Record, typename Handler>
  static void Decode(Decoder& decoder, Handler& handle) {
    Record record;
    decoder.Fill(record);
    if (!decoder.damaged_) handle(record);
  }

  // By type.
  template <typename Handler>
  static constexpr auto kDecoders = []<typename... Records>(std::tuple<Records...>*) {
    std::array<void (*)(Decoder&, Handler&), kFarEcho> decoders = {};
    ((decoders[Records::kType] = Decode<Records, Handler>), ...);
    return decoders;
  }(static_cast<AllRecords*>(nullptr));

  std::string_view in_;
  Framed record_;
  bool damaged_ = false;
  CodingContext state_;
  Events events_;
};

}  // namespace gputrace::format

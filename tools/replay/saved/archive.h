// The replayer's state as bytes. A type says once what it consists of, for both directions:
//
//   void Transfer(Archive& a, Act& act) { a(ProcessRef(act.process), StackRef(act.stack)); }
//
// Loading adds to what is there, since a ledger may already have other hosts and containers, so ids
// and times are translated on the way. An *element* of a container, an optional or a pointer is
// left out if it refers to a process that is not saved or loaded, or fails a `Require`. That is how
// a fold drops a process, and also why any bytes load as a state whose indices are in range.
//
// docs/trace-format.md has the coding. Fields are only ever added, at the end of a type.
#pragma once

#include <algorithm>
#include <array>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <typeindex>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "tools/ledger/course.h"
#include "tools/ledger/series.h"
#include "trace_format/records/fields.h"

namespace gputrace {

// A What lasts as long as the program, and there are few of them.
What Lasting(std::string_view text);

class Archive {
 public:
  // What an id counts. One from kProcesses on must be declared before it is referred to.
  enum Space {
    kLibraries,
    kFunctions,
    kPythonFrames,
    kNativeFrames,
    kStacks,
    kProcesses,
    kCards,
    kPlaces
  };
  using Step = absl::FunctionRef<void()>;

  // For saving.
  explicit Archive(Time now) : now_(now) {}
  // For loading what was saved at `now`, without what began after `until`.
  Archive(std::string_view bytes, Time now, Time until);

  // Ends the saving. What `first` transfers is put before all the rest.
  std::string Take(Step first);

  bool loading() const { return loading_; }
  Time now() const { return now_; }
  Time until() const { return until_; }

  void operator()(auto&&... values) { (Move(values), ...); }

  // These two return whether the element still stands.
  bool Require(bool holds) { return !(lost_ |= !holds); }
  // For what only matters to a call that is under way.
  bool RequireRecent(Time time) { return Require(now_ - time < kLongestCall); }
  // Transfers one element, and returns whether it stands.
  bool Element(Step transfer);

  // Says that later references to what is saved as this id mean `id`.
  void Declare(Space space, uint64_t id);
  void Refer(Space space, auto& ids) {
    if constexpr (std::is_integral_v<std::remove_reference_t<decltype(ids)>>) {
      ids = Translate(space, ids);
    } else {
      Each(ids, [&](auto&... entry) { Refer(space, entry...); });
    }
  }
  bool Refers(Space space, uint64_t id) const { return ids_[space].contains(id); }
  std::vector<uint64_t> Declared(Space space) const;
  bool HasText(std::string_view text) const { return text_ids_.contains(std::string(text)); }

  template <typename Value>
  void Each(std::optional<Value>& value, auto transfer) {
    Frame([&] {
      if (loading_ ? in_.empty() : !value) return;
      if (loading_) value.emplace();
      if (!Element([&] { transfer(*value); }) && loading_) value.reset();
    });
  }

  // The object is saved once, however many share it.
  template <typename Value>
  void Each(std::shared_ptr<Value>& value, auto transfer) {
    Frame([&] {
      if (loading_ ? in_.empty() : value == nullptr || lost_) return;
      const auto [entry, first] = shared_ids_.try_emplace(value.get(), shared_ids_.size());
      uint64_t id = entry->second;
      Move(id);
      if (loading_ ? !in_.empty() : first) {
        if (loading_) value = std::make_shared<Value>();
        if (Element([&] { transfer(*value); })) shared_[{typeid(Value), id}] = value;
      }
      if (loading_) value = std::static_pointer_cast<Value>(shared_[{typeid(Value), id}]);
    });
  }

  // A sequence's `transfer` takes an element, and a map's a key and a value.
  template <typename Container>
  void Each(Container& all, auto transfer) {
    if constexpr (requires { typename Container::mapped_type; }) {
      Keys(all, [&](auto& key) {
        if (!loading_) return static_cast<void>(transfer(key, all.find(key)->second));
        typename Container::mapped_type value = {};
        transfer(key, value);
        if (!lost_) all.insert_or_assign(key, std::move(value));
      });
    } else if (loading_) {
      Frame([&] {
        while (!in_.empty()) {
          if (!Element([&] { transfer(all.emplace_back()); })) all.pop_back();
        }
      });
    } else {
      Frame([&] {
        for (auto& element : all) Element([&] { transfer(element); });
      });
    }
  }

  // For a map whose entries `transfer` finds or makes itself, once it has transferred the key. It
  // may return early. They are in the `order` of the entries, which is the same from run to run.
  template <typename Map>
  void Keys(const Map& map, auto transfer, auto order) {
    std::vector<const typename Map::value_type*> entries;
    for (auto at = map.begin(); !loading_ && at != map.end(); ++at) entries.push_back(&*at);
    std::ranges::sort(entries, {}, [&](const auto* entry) { return order(*entry); });
    Entries(entries.size(), [&](size_t i) {
      auto key = loading_ ? typename Map::key_type() : entries[i]->first;
      transfer(key);
    });
  }
  void Keys(const auto& map, auto transfer) {
    Keys(map, transfer, [](const auto& entry) { return entry.first; });
  }

 private:
  // A call that takes longer than this to record its outcome, across a fold, finds nothing to undo.
  static constexpr Time kLongestCall = 5 * kSecond;

  void Frame(Step transfer);
  void Entries(size_t saved, absl::FunctionRef<void(size_t)> transfer);
  uint64_t Translate(Space space, uint64_t id);
  void Refer(Space space, auto& key, auto& id) {
    Move(key);
    Refer(space, id);
  }
  std::string_view Text(std::string_view text);

  void Move(uint64_t& number);
  void Move(Time& time);
  void Move(double& number);
  void Move(std::string& text);
  void Move(What& text);
  void Move(Series& series);
  void Move(Course& course);
  void Move(Track& track);
  void Move(format::Key& key) { Move(key.value); }

  template <typename Value>
  void Move(std::set<Value>& set) {
    std::vector<Value> values;
    if (!loading_) values.assign(set.begin(), set.end());
    Move(values);
    set.insert(values.begin(), values.end());
  }

  template <typename Value>
  void Move(Value& value) {
    if constexpr (std::is_integral_v<Value> || std::is_enum_v<Value>) {
      auto number = static_cast<uint64_t>(value);
      Move(number);
      value = static_cast<Value>(number);
    } else if constexpr (std::is_invocable_v<Value, Archive&>) {
      value(*this);
    } else if constexpr (requires { value.Transfer(*this); }) {
      Frame([&] { value.Transfer(*this); });
    } else if constexpr (requires { Transfer(*this, value); }) {
      Frame([&] { Transfer(*this, value); });
    } else if constexpr (requires { Value::kType; }) {
      Frame([&] { Value::Fields(value, [&](const char*, auto& field) { Move(field); }); });
    } else if constexpr (requires { std::tuple_size<Value>::value; }) {
      std::apply([&](auto&... parts) { (Move(parts), ...); }, value);
    } else {
      Each(value, [&](auto&... parts) { (Move(parts), ...); });
    }
  }

  bool loading_ = false;
  bool lost_ = false;
  Time now_;
  Time until_ = INT64_MAX;
  std::string out_;
  std::string_view in_;  // What is left of the innermost frame.
  std::array<absl::flat_hash_map<uint64_t, uint64_t>, kPlaces + 1> ids_;
  std::array<bool, kPlaces + 1> declared_ = {};
  std::string texts_out_;
  absl::flat_hash_map<std::string, uint64_t> text_ids_;
  std::vector<std::string_view> texts_ = {""};
  uint64_t text_allowance_ = 0;
  absl::flat_hash_map<const void*, uint64_t> shared_ids_;
  std::map<std::pair<std::type_index, uint64_t>, std::shared_ptr<void>> shared_;
};

// These say what a field is where its type does not. A plain Time is a moment, or negative for
// none.

// An id, or a container of ids.
auto Ref(Archive::Space space, auto& ids) {
  return [space, &ids](Archive& a) { a.Refer(space, ids); };
}
auto StackRef(auto& ids) { return Ref(Archive::kStacks, ids); }
auto ProcessRef(auto& ids) { return Ref(Archive::kProcesses, ids); }

// An index or an enumerator.
template <typename Value>
auto Below(Value& value, size_t end) {
  return [&value, end](Archive& a) {
    auto number = static_cast<uint64_t>(value);
    a(number);
    a.Require(number < end);
    if (a.loading()) value = static_cast<Value>(number < end ? number : 0);
  };
}
template <typename Enum>
auto UpTo(Enum& value, Enum last) {
  return Below(value, static_cast<size_t>(last) + 1);
}

// When an element began.
template <typename Number>
auto Began(Number& moment) {
  return [&moment](Archive& a) {
    auto time = static_cast<Time>(moment);
    a(time);
    moment = std::max<Time>(time, 0);
    a.Require(time <= a.until());
  };
}

// A moment that is `none` until it has come.
template <typename Number>
auto Perhaps(Number& moment, Number none = {}) {
  return [&moment, none](Archive& a) {
    std::optional<Time> time;
    if (moment != none && !a.loading()) time = moment;
    a.Each(time, [&](Time& value) { a(Began(value)); });
    moment = time ? *time : none;
  };
}

inline auto Length(Time& length) {
  return [&length](Archive& a) {
    auto number = static_cast<uint64_t>(length);
    a(number);
    length = static_cast<Time>(std::min(number, uint64_t{1} << 58));
  };
}

// A figure of which another container's checkpoint may have given a part, or a higher one.
inline auto Summed(uint64_t& sum) {
  return [&sum](Archive& a) {
    uint64_t part = sum;
    a(part);
    if (a.loading()) sum += part;
  };
}
template <typename Number>
auto Greatest(Number& most) {
  return [&most](Archive& a) {
    auto number = static_cast<uint64_t>(most);
    a(number);
    most = std::max(most, static_cast<Number>(number));
  };
}

}  // namespace gputrace

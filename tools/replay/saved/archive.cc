#include "tools/replay/saved/archive.h"

#include <bit>
#include <cmath>
#include <mutex>

#include "tools/ledger/history_coding.h"
#include "tools/replay/stretch.h"
#include "trace_format/varint.h"

namespace gputrace {
namespace {

// How many times its own size in text a state may ask for, by naming one text again and again.
constexpr uint64_t kMostRepeats = 1024;

std::string Varint(uint64_t number) {
  std::array<char, format::kMaxVarintSize> coded = {};
  return {coded.data(), format::PutVarint(coded.data(), number)};
}

// Consumes a length, and so many bytes.
std::string_view TakeFrame(std::string_view& in) {
  uint64_t size = 0;
  if (!format::TakeVarint(in, size) || size > in.size()) return in = {};
  const std::string_view frame = in.substr(0, size);
  in.remove_prefix(size);
  return frame;
}

}  // namespace

What Lasting(std::string_view text) {
  static std::mutex mutex;
  static auto& known = *new std::set<std::string, std::less<>>;
  if (text.empty()) return {};
  const std::scoped_lock lock(mutex);
  const auto found = known.find(text);
  return found != known.end() ? *found : *known.emplace(text).first;
}

Archive::Archive(std::string_view bytes, Time now, Time until)
    : loading_(true),
      now_(now),
      until_(until),
      in_(bytes),
      text_allowance_(bytes.size() * kMostRepeats) {
  for (std::string_view texts = TakeFrame(in_); !texts.empty();) texts_.push_back(TakeFrame(texts));
}

std::string Archive::Take(Step first) {
  const std::string rest = std::exchange(out_, {});
  first();
  return Varint(texts_out_.size()) + texts_out_ + out_ + rest;
}

void Archive::Frame(Step transfer) {
  if (loading_) {
    const std::string_view frame = TakeFrame(in_);
    const std::string_view rest = std::exchange(in_, frame);
    transfer();
    in_ = rest;
    return;
  }
  const size_t start = out_.size();
  transfer();
  out_.insert(start, Varint(out_.size() - start));
}

bool Archive::Element(Step transfer) {
  const size_t start = out_.size();
  // Nothing more is saved of an element that is lost, or a shared object would be lost with it.
  if (lost_ && !loading_) return false;
  const bool outer_lost = std::exchange(lost_, false);
  transfer();
  if (lost_) out_.resize(start);
  return !std::exchange(lost_, outer_lost);
}

void Archive::Entries(size_t saved, absl::FunctionRef<void(size_t)> transfer) {
  Frame([&] {
    for (size_t i = 0; loading_ ? !in_.empty() : i < saved; ++i)
      Element([&] { Frame([&] { transfer(i); }); });
  });
}

void Archive::Declare(Space space, uint64_t id) {
  uint64_t saved = id;
  Move(saved);
  ids_[space][saved] = id;
  declared_[space] = true;
}

std::vector<uint64_t> Archive::Declared(Space space) const {
  std::vector<uint64_t> ids;
  for (const auto& [saved, id] : ids_[space]) ids.push_back(id);
  return ids;
}

// Until one of a space is declared, saving takes any, and notes them.
uint64_t Archive::Translate(Space space, uint64_t id) {
  Move(id);
  if (space < kProcesses && id == 0) return 0;
  if (!loading_ && (space < kProcesses || !declared_[space])) return ids_[space][id] = id;
  const auto found = ids_[space].find(id);
  Require(found != ids_[space].end());
  if (!loading_) return id;
  return found != ids_[space].end() ? found->second : 0;
}

std::string_view Archive::Text(std::string_view text) {
  uint64_t id = 0;
  if (!loading_ && !text.empty()) {
    const auto [entry, added] = text_ids_.try_emplace(std::string(text), text_ids_.size() + 1);
    if (added) texts_out_.append(Varint(text.size())).append(text);
    id = entry->second;
  }
  Move(id);
  if (!loading_ || id >= texts_.size() || texts_[id].size() > text_allowance_) return {};
  text_allowance_ -= texts_[id].size();
  return texts_[id];
}

// What a frame lacks is 0.
void Archive::Move(uint64_t& number) {
  if (!loading_) {
    out_ += Varint(number);
  } else if (!format::TakeVarint(in_, number)) {
    number = 0;
    in_ = {};
  }
}

void Archive::Move(Time& time) {
  uint64_t age = time < 0 ? 0 : 1 + now_ - std::min(now_, time);
  Move(age);
  if (loading_) time = age == 0 ? -1 : TimeAtAge(now_, age - 1);
}

void Archive::Move(double& number) {
  auto bits = std::bit_cast<uint64_t>(number);
  Move(bits);
  number = std::isfinite(std::bit_cast<double>(bits)) ? std::abs(std::bit_cast<double>(bits)) : 0;
}

void Archive::Move(std::string& text) {
  const std::string_view loaded = Text(text);
  if (loading_) text = loaded;
}

void Archive::Move(What& text) {
  const std::string_view loaded = Text(text);
  if (loading_) text = Lasting(loaded);
}

void Archive::Move(Series& series) {
  const std::string_view loaded = Text(loading_ ? "" : series.Save(now_));
  if (!loading_) return;
  series = Series::Restore(loaded, now_);
  if (until_ < now_) series = Narrowed(series, {0, until_});
}

void Archive::Move(Course& course) {
  const std::string_view loaded = Text(loading_ ? "" : course.Save(now_));
  if (loading_) course = Course::Restore(loaded, now_);
}

void Archive::Move(Track& track) {
  const std::string_view loaded = Text(loading_ ? "" : track.Save());
  if (loading_) track = Track::Restore(loaded);
}

}  // namespace gputrace

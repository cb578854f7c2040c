#include "tests/inspect/heap_image.h"

#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace gputrace::inspect {
namespace {

using Pages = std::map<Address, std::vector<uint64_t>>;

constexpr const char* kSource = R"(
import _collections, _functools, gc, posix, time
gc.disable()
class Box:
    __slots__ = ("slot", "__dict__")
def hold(data):
    yield lambda extra=data: data
def fail(data):
    try: 1 / 0
    except Exception as error: return error
def box(data):
    made = Box(); made.slot = made; made.data = data
    return made
def cache(data):
    made = _functools._lru_cache_wrapper(lambda: data, 4, False, tuple); made()
    return made
ways = [hold, fail, box, cache, memoryview, lambda d: {d}, lambda d: {d: 1}, lambda d: (d,),
        lambda d: _collections.deque([d] * 99), lambda d: [d] * 99, lambda d: iter([d])]
kept, ids = [], []
for way in ways * 8:
    data = bytes(600); kept.append(way(data)); ids.append(id(data)); box([])
del data
print(posix.getpid(), *ids, 0, flush=True)
time.sleep(600)
)";

void Require(bool condition, const char* what) {
  if (condition) return;
  std::fprintf(stderr, "heap image: %s\n", what);
  std::abort();
}

// Reads the pages, and with `live` adds those that it lacks.
class Copy : public MemorySource {
 public:
  Copy(Pages& pages, std::unique_ptr<MemorySource> live) : pages_(&pages), live_(std::move(live)) {}

  size_t Read(Address address, std::span<char> out) override {
    size_t done = 0;
    while (done < out.size()) {
      const Address start = (address + done) / kPage * kPage;
      if (live_ != nullptr && !pages_->contains(start)) {
        std::vector<uint64_t> words(kPage / kWord);
        if (live_->Read(start, {reinterpret_cast<char*>(words.data()), kPage}) == kPage) {
          (*pages_)[start] = std::move(words);
        }
      }
      const auto page = pages_->find(start);
      if (page == pages_->end()) break;
      const size_t offset = (address + done) % kPage;
      const size_t size = std::min(out.size() - done, kPage - offset);
      std::memcpy(&out[done], reinterpret_cast<const char*>(page->second.data()) + offset, size);
      done += size;
    }
    return done;
  }

 private:
  Pages* pages_;
  std::unique_ptr<MemorySource> live_;
};

}  // namespace

HeapImage::HeapImage() {
  setenv("HEAP_IMAGE_JOB", kSource, 1);
  FILE* job = popen("exec python3 -I -S -c \"$HEAP_IMAGE_JOB\"", "r");
  pid_t pid = 0;
  Require(job != nullptr && std::fscanf(job, "%d", &pid) == 1, "python3 did not start");
  for (unsigned long address = 0; std::fscanf(job, "%lu", &address) == 1 && address != 0;) {
    claims_.push_back({.key = address, .size = 633, .weight = 633});
  }
  absl::StatusOr<Target> target = OpenProcess(pid);
  Require(target.ok(), "cannot open the job");
  regions_ = target->regions;
  symbols_ = target->symbols;
  target->memory = std::make_unique<Copy>(pages_, std::move(target->memory));
  Ask(std::move(*target));
  kill(pid, SIGKILL);
  pclose(job);
  for (const auto& [start, words] : pages_) {
    for (size_t i = 0; i < words.size(); ++i) {
      if (words[i] != 0) words_.push_back(start + i * kWord);
    }
  }
}

std::vector<Kept> HeapImage::Ask(Target target) const {
  constexpr LookLimits kLimits = {
      .time = std::chrono::seconds(5), .memory = 32 << 20, .objects = 200'000};
  const auto look = LookInside(std::move(target), kLimits, claims_);
  if (!look.ok()) return {};
  Require(look->objects() <= kLimits.objects, "too many objects");
  for (const Holdings& holdings : look->Largest(10))
    Require(!holdings.keeper.type.empty(), "no type");
  look->CellOf("<string>");
  std::vector<Kept> all = look->KeepersOf({.claims = claims_, .package = "itertools"});
  uint64_t weight = 0;
  for (const Kept& kept : all) weight += kept.weight;
  Require(weight <= claims_.size() * claims_[0].weight, "more is kept than was claimed");
  return all;
}

std::vector<Kept> HeapImage::LookAt(std::span<const uint8_t> damage) const {
  Pages pages = pages_;
  const auto word_at = [&](Address at) -> uint64_t& {
    return pages[at / kPage * kPage][at % kPage / kWord];
  };
  for (uint64_t choice = 0; damage.size() >= sizeof choice;
       damage = damage.subspan(sizeof choice)) {
    std::memcpy(&choice, damage.data(), sizeof choice);
    const Address at = words_[(choice & 0xffffff) % words_.size()];
    const uint64_t number = choice >> 32;
    const Address other = words_[number % words_.size()];
    uint64_t& word = word_at(at);
    const uint64_t values[] = {0,     ~uint64_t{0},   number,   word ^ uint64_t{1} << number % 64,
                               other, word_at(other), word + 8, at - number % 8 * kWord};
    word = values[(choice >> 24) % std::size(values)];
  }
  return Ask({.memory = std::make_unique<Copy>(pages, nullptr),
              .regions = regions_,
              .symbols = symbols_,
              .source = [](const std::string&) { return kSource; }});
}

}  // namespace gputrace::inspect

// For the targets whose input is a run.
#include "tests/analyzer/random_record.h"
#include "tests/fuzz/inputs.h"
#include "trace_format/encoder.h"
#include "trace_format/layout.h"

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t max_size);

namespace gputrace::fuzz {

// Changing bytes seldom makes a whole record, so every other mutation adds some to a segment.
extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t max_size,
                                          unsigned seed) {
  RandomRecords random(seed);
  std::string input(reinterpret_cast<const char*>(data), size);
  const auto segments = SplitAt(input, BytesOf(format::kSegmentMagic));
  if (segments.empty() || random.Below(2) == 0) return LLVMFuzzerMutate(data, size, max_size);

  std::string_view rest = segments[random.Below(segments.size())];
  rest.remove_prefix(std::min(rest.size(), sizeof(format::SegmentHeader)));
  for (const size_t left = random.Below(rest.size() + 1); rest.size() > left;) {
    if (format::Framed record; !format::TakeFramed(rest, record)) break;
  }
  const size_t at = rest.data() - input.data();
  for (uint64_t count = 1 + random.Below(4); count > 0; --count) {
    random.MakeAny([&](const auto& record) {
      format::CodingState coding;
      std::string bytes(format::MaxEncodedSize(record), '\0');
      input.insert(at, bytes, 0,
                   Encode(record, random.Number(), coding, bytes.data()) - bytes.data());
    });
  }
  return input.copy(reinterpret_cast<char*>(data), max_size);
}

}  // namespace gputrace::fuzz

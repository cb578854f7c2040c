// How much of each list and name a page keeps. Every level halves them, the least missed first.
#pragma once

#include <algorithm>
#include <map>
#include <string>
#include <string_view>

#include "tools/render/json_values.h"
#include "tools/render/render.h"

namespace gputrace {

struct Quota {
  const char* what;  // Singular.
  size_t most;
  int spared = 0;  // For so many levels.
};

class HtmlThinning {
 public:
  explicit HtmlThinning(int level) : level_(level) {}

  // How many of `count` to keep: at least one, if there is one. The others are counted.
  size_t Keep(size_t count, const Quota& quota) {
    const size_t kept = std::min(count, std::max<size_t>(Allowed(quota), 1));
    if (kept < count) left_out_[quota.what] += count - kept;
    return kept;
  }

  // The first of the items, each converted.
  Json List(const auto& items, const Quota& quota, const auto& convert) {
    Json list = Json::array();
    auto item = items.begin();
    for (size_t kept = Keep(items.size(), quota); kept > 0; --kept)
      list.push_back(convert(*item++));
    return list;
  }

  // All text goes through this, which also makes it printable.
  std::string Text(std::string_view text) {
    constexpr Quota kBytes = {"byte", 2048, 6};
    constexpr size_t kLeastBytes = 128;
    size_t size = std::max(Allowed(kBytes), kLeastBytes);
    if (text.size() <= size) return Printable(text);
    // At full length the ellipsis says enough: C++ has such names in any job.
    if (size < kBytes.most) ++cut_texts_;
    // Not in the middle of a character.
    for (int back = 0; back < 3 && (text[size] & 0xc0) == 0x80; ++back) --size;
    return Printable(text.substr(0, size)) + "…";
  }

  Json Texts(const auto& texts, const Quota& quota) {
    return List(texts, quota, [&](const std::string& text) { return Text(text); });
  }

  const std::map<std::string, uint64_t>& left_out() const { return left_out_; }
  uint64_t cut_texts() const { return cut_texts_; }

 private:
  size_t Allowed(const Quota& quota) const {
    return quota.most >> std::clamp(level_ - quota.spared, 0, 32);
  }

  int level_;
  std::map<std::string, uint64_t> left_out_;
  uint64_t cut_texts_ = 0;
};

}  // namespace gputrace

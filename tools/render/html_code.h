// The holders of a page, with each site, stack and frame stored once.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "tools/render/html_thinning.h"

namespace gputrace {

// Stacks as lists of frames, each named once however often a page is thinned.
class NamedStacks {
 public:
  explicit NamedStacks(StackSource& source) : source_(source) {}

  const std::vector<uint32_t>& FramesOf(StackId stack);  // Outermost first.
  const Frame& frame(uint32_t id) const { return frames_[id]; }
  StackSource& source() const { return source_; }

 private:
  StackSource& source_;
  std::map<StackId, std::vector<uint32_t>> stacks_;
  std::map<std::string, uint32_t> ids_;
  std::vector<Frame> frames_;
};

class HtmlCode {
 public:
  HtmlCode(const Report& report, NamedStacks& stacks, HtmlThinning& thinning)
      : report_(report), stacks_(stacks), thinning_(thinning) {}

  // These two give an index into what Tables returns.
  size_t OfSite(const Site& site);
  size_t OfStack(StackId stack);

  Json OfHolder(const Holder& holder);
  std::string Who(ProcessId id);

  Json Tables() &&;

 private:
  size_t OfFrame(uint32_t id);
  size_t Link(size_t caller, size_t frame);

  const Report& report_;
  NamedStacks& stacks_;
  HtmlThinning& thinning_;
  Json sites_ = Json::array();
  Json frames_ = Json::array({{{"kind", "cut"}}});  // The first stands for frames left out.
  Json links_ = Json::array({nullptr});             // The first is the unknown stack.
  std::map<std::string, size_t> site_ids_;
  std::map<uint32_t, size_t> frame_ids_;
  std::map<std::pair<size_t, size_t>, size_t> link_ids_;
  std::map<StackId, size_t> stack_ids_;
};

}  // namespace gputrace

// What the page's script draws from, as JSON. Its form is private to the two, and may change.
#pragma once

#include <memory>
#include <string>

#include "tools/views/overview.h"

namespace gputrace {

class NamedStacks;

class HtmlData {
 public:
  HtmlData(const Report& report, const Overview& overview, StackSource& stacks);
  HtmlData(const HtmlData&) = delete;
  HtmlData& operator=(const HtmlData&) = delete;
  ~HtmlData();

  // In ASCII. Each level from 0 up keeps about half as much as the one before.
  std::string Thinned(int level);

 private:
  const Report& report_;
  const Overview& overview_;
  std::unique_ptr<NamedStacks> stacks_;
};

}  // namespace gputrace

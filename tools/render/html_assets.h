// The files of tools/render/html, which the build joins and embeds.
#pragma once

#include <string_view>

namespace gputrace {

struct HtmlAsset {
  std::string_view text;
  std::string_view sha256;  // In hexadecimal.
};

extern const HtmlAsset kHtmlScript;
extern const HtmlAsset kHtmlStyle;

}  // namespace gputrace

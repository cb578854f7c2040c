// The page is its script, its style and its data. Only the title and the plain text are markup.
#include "tools/render/html.h"

#include <sstream>

#include "absl/strings/escaping.h"
#include "absl/strings/str_replace.h"
#include "spdlog/fmt/fmt.h"
#include "tools/render/html_assets.h"
#include "tools/render/html_data.h"
#include "tools/render/render.h"
#include "tools/render/verdict.h"

namespace gputrace {
namespace {

constexpr size_t kLongestText = 100'000;
constexpr size_t kLongestTitle = 200;

// Nothing may be loaded, and nothing run or applied but our own two elements. The text is what
// shows where scripts are blocked, as in most previews of mail and of CI artifacts.
constexpr const char* kPage = R"(<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; script-src 'sha256-{}'; style-src 'sha256-{}'; img-src data:; base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,">
<title>gputrace: {}</title>
<style>{}</style>
<pre id="text">{}</pre>
<p id="no-script">The charts and stacks need JavaScript, which is not running here.</p>
<script id="data" type="application/json">{}</script>
<script type="module">{}</script>
</html>
)";

std::string Digest(const HtmlAsset& asset) {
  return absl::Base64Escape(absl::HexStringToBytes(std::string(asset.sha256)));
}

std::string Escaped(const std::string& text) {
  return absl::StrReplaceAll(text, {{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}});
}

std::string PlainText(const Report& report, StackSource& stacks) {
  std::ostringstream out;
  RenderText(report, stacks, {}, out);
  std::string text = out.str();
  if (text.size() <= kLongestText) return text;
  return text.substr(0, text.rfind('\n', kLongestText) + 1) + "(The rest is left out here.)\n";
}

}  // namespace

void RenderHtml(const Report& report, const Overview& overview, StackSource& stacks,
                std::ostream& out) {
  const std::string text = Escaped(PlainText(report, stacks));
  std::string verdict = LeadOf(report);
  if (verdict.empty())
    verdict = report.findings.empty() ? "no findings" : report.findings[0].summary;
  const std::string title = Escaped(Printable(verdict.substr(0, kLongestTitle)));
  HtmlData data(report, overview, stacks);
  std::string page;
  // In the end each list has one entry and each name a few bytes, so this stops.
  for (int level = 0; page.empty() || page.size() >= kLargestPage; ++level) {
    // With no "<" in it, the data cannot end its element.
    const std::string json = absl::StrReplaceAll(data.Thinned(level), {{"<", "\\u003c"}});
    page = fmt::format(kPage, Digest(kHtmlScript), Digest(kHtmlStyle), title, kHtmlStyle.text, text,
                       json, kHtmlScript.text);
  }
  out << page;
}

}  // namespace gputrace

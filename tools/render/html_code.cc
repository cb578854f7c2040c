#include "tools/render/html_code.h"

#include "spdlog/fmt/fmt.h"
#include "tools/diagnose/blame.h"
#include "tools/diagnose/gpu/card_table.h"
#include "tools/diagnose/host/heap_holders.h"
#include "tools/diagnose/text.h"
#include "tools/render/captions.h"
#include "tools/render/text_parts.h"
#include "tools/symbolize/ownership.h"
#include "tools/words/wording.h"

namespace gputrace {
namespace {

constexpr Quota kFrames = {"frame of a deep stack", 2048, 3};

bool IsUsers(const Frame& frame) {
  if (frame.kind == Frame::Kind::kPython) return IsUsersPython(frame.file);
  return frame.line != 0 && !IsInstalled(frame.module) && !IsRuntime(frame.module) &&
         !IsInstalled(frame.file);
}

std::string OwnerOfFrame(const Frame& frame) {
  if (frame.kind == Frame::Kind::kNative) return OwnerName(OwnerOf(frame.module));
  return PackageOf(frame.file).empty() ? "Python" : OwnerName(OwnerOf(frame.file));
}

}  // namespace

const std::vector<uint32_t>& NamedStacks::FramesOf(StackId stack) {
  const auto [entry, added] = stacks_.try_emplace(stack);
  if (!added) return entry->second;
  for (Frame& frame : source_.FramesOf(stack)) {
    // Two addresses in one line are one frame.
    const auto [known, first] = ids_.try_emplace(
        fmt::format("{}\n{}\n{}\n{}\n{}\n{}", static_cast<int>(frame.kind), frame.function,
                    frame.file, frame.line, frame.module, frame.line != 0 ? 0 : frame.address),
        frames_.size());
    if (first) frames_.push_back(std::move(frame));
    entry->second.push_back(known->second);
  }
  std::ranges::reverse(entry->second);
  return entry->second;
}

size_t HtmlCode::OfSite(const Site& site) {
  const auto [entry, added] = site_ids_.try_emplace(SiteKey(site) + Label(site), sites_.size());
  if (!added) return entry->second;
  sites_.push_back({{"where", thinning_.Text(Where(site))},
                    {"known", site.via != Site::Via::kUnknown},
                    {"label", Label(site)},
                    {"file", thinning_.Text(site.file)},
                    {"line", site.line},
                    {"function", thinning_.Text(ShortName(site.function))},
                    {"source", thinning_.Text(site.source)},
                    {"withheld", WhyUnquoted(site)}});
  return entry->second;
}

size_t HtmlCode::OfFrame(uint32_t id) {
  const auto [entry, added] = frame_ids_.try_emplace(id, frames_.size());
  if (!added) return entry->second;
  const Frame& frame = stacks_.frame(id);
  if (frame.kind == Frame::Kind::kThreadStart) {
    frames_.push_back({{"kind", "thread"}});
    return entry->second;
  }
  Json json = {{"kind", frame.kind == Frame::Kind::kPython ? "python" : "native"},
               {"function", thinning_.Text(ShortName(frame.function))},
               {"where", thinning_.Text(Where(frame))}};
  if (IsUsers(frame)) {
    json["file"] = thinning_.Text(frame.file);
    json["source"] = thinning_.Text(stacks_.source().SiteAt(frame).source);
  } else {
    json["owner"] = thinning_.Text(OwnerOfFrame(frame));
    if (frame.kind == Frame::Kind::kNative && IsRuntime(frame.module)) json["runtime"] = true;
  }
  frames_.push_back(std::move(json));
  return entry->second;
}

size_t HtmlCode::Link(size_t caller, size_t frame) {
  const auto [entry, added] = link_ids_.try_emplace({caller, frame}, links_.size());
  if (added) links_.push_back({caller, frame});
  return entry->second;
}

// A deep stack keeps both its ends.
size_t HtmlCode::OfStack(StackId stack) {
  const auto [entry, added] = stack_ids_.try_emplace(stack, 0);
  if (!added || stack == 0) return entry->second;
  const std::vector<uint32_t>& frames = stacks_.FramesOf(stack);
  const size_t kept = thinning_.Keep(frames.size(), kFrames);
  size_t link = 0;
  for (size_t i = 0; i < kept; ++i) {
    if (i == kept / 2 && kept < frames.size()) link = Link(link, 0);
    link = Link(link, OfFrame(frames[i < kept / 2 ? i : frames.size() - kept + i]));
  }
  return entry->second = link;
}

std::string HtmlCode::Who(ProcessId id) {
  const ProcessRow& process = report_.processes[id];
  return (process.rank ? fmt::format("rank {}, ", *process.rank) : "") +
         fmt::format("pid {}", process.pid);
}

Json HtmlCode::OfHolder(const Holder& holder) {
  const bool native = holder.native && !holder.native->interpreter;
  Json json = {
      {"what", thinning_.Text(holder.what)}, {"plural", thinning_.Text(Plural(holder.what))},
      {"count", holder.amount.count},        {"bytes", holder.amount.bytes},
      {"who", Who(holder.process)},          {"site", OfSite(holder.site)},
      {"stack", OfStack(holder.stack)}};
  const auto add = [&](const char* key, const std::string& text) {
    if (!text.empty()) json[key] = thinning_.Text(text);
  };
  if (!holder.owner.empty()) add("owner", native ? NativeOwner(holder) : OwnerName(holder.owner));
  add("example", holder.example);
  add("sizes", holder.amount.bytes != 0 ? CommonSize(holder) : "");
  add("origin", holder.before_attach ? "from before the attach"
                : holder.inherited   ? "inherited"
                : holder.untraced    ? "not traced"
                                     : "");
  if (holder.creator) json["creator"] = {Who(*holder.creator), OfSite(holder.creator_site)};
  return json;
}

Json HtmlCode::Tables() && {
  return {
      {"sites", std::move(sites_)}, {"frames", std::move(frames_)}, {"links", std::move(links_)}};
}

}  // namespace gputrace

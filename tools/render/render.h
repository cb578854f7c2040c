// Reports as text and as JSON.
#pragma once

#include <cstdint>
#include <ostream>
#include <string>
#include <string_view>

#include "tools/diagnose/report.h"

namespace gputrace {

struct TextStyle {
  bool stacks = false;
  bool colour = false;
  bool all = false;
  size_t columns = SIZE_MAX;  // Of the terminal.
};

void RenderText(const Report& report, StackSource& stacks, const TextStyle& style,
                std::ostream& out);
void RenderJson(const Report& report, StackSource& stacks, std::ostream& out);

// One finding of a job that is still running. The JSON is one line.
void RenderAlert(const Report& report, const Finding& finding, StackSource& stacks,
                 const TextStyle& style, std::ostream& out);
void RenderJson(const Report& report, const Finding& finding, StackSource& stacks,
                std::ostream& out);

struct Comparison;
void RenderText(const Comparison& comparison, const TextStyle& style, std::ostream& out);
void RenderJson(const Comparison& comparison, std::ostream& out);

// The text aims to fit `lines`, and the JSON is one line.
struct LiveView;
void RenderText(const LiveView& view, const Report& report, const TextStyle& style, size_t lines,
                std::ostream& out);
void RenderJson(const LiveView& view, const Report& report, std::ostream& out);

// Names in a trace are whatever the job used. This keeps them from acting on a terminal.
std::string Printable(std::string_view text);

std::string Hex(std::string_view bytes);

}  // namespace gputrace

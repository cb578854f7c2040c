// Asks a look what the monitor would. Each line of the input is a request for one look:
//
//   {"pid": 1, "groups": {NAME: {"claims": [[kind, key, size]], "package": ""}}, "cells": [FILE],
//    "largest": 20, "objects": 1000, "memory": 1000000, "milliseconds": 100}
//
// All but the pid may be left out. Each line of the output is the answer.
#include <sys/resource.h>

#include <iostream>
#include <map>
#include <nlohmann/json.hpp>

#include "tools/inspect/look.h"

namespace gputrace::inspect {
namespace {

using Json = nlohmann::json;

NLOHMANN_JSON_SERIALIZE_ENUM(Claim::Kind, {{Claim::Kind::kMemory, "memory"},
                                           {Claim::Kind::kFd, "fd"},
                                           {Claim::Kind::kThread, "thread"},
                                           {Claim::Kind::kProcess, "process"}})

Json ToJson(const std::optional<uint64_t>& number) { return number ? Json(*number) : Json(); }

Json ToJson(const std::optional<SourceLine>& line) {
  if (!line) return nullptr;
  return {{"file", line->file}, {"line", line->line}, {"function", line->function}};
}

Json ToJson(const Keeper& keeper) {
  return {{"path", keeper.path},
          {"type", keeper.type},
          {"element_type", keeper.element_type},
          {"length", ToJson(keeper.length)},
          {"bound", ToJson(keeper.bound)},
          {"how", NameOf(keeper.how)},
          {"owner", keeper.owner},
          {"types_on_path", keeper.types_on_path},
          {"types_kept", keeper.types_kept},
          {"users", keeper.users},
          {"frame", ToJson(keeper.frame)},
          {"site", ToJson(keeper.site)},
          {"has_grad_fn", keeper.has_grad_fn},
          {"cycle", keeper.cycle},
          {"identity", keeper.identity}};
}

std::vector<Claim> ClaimsOf(const Json& group) {
  std::vector<Claim> claims;
  for (const Json& row : group["claims"]) {
    Claim& claim = claims.emplace_back(Claim{.key = row[1], .size = row[2]});
    from_json(row[0], claim.kind);
    claim.weight = std::max<uint64_t>(claim.size, 1);
  }
  return claims;
}

Json Answer(const Json& request) {
  LookLimits limits;
  limits.objects = request.value("objects", limits.objects);
  limits.memory = request.value("memory", limits.memory);
  // A test must not depend on how busy the machine is.
  limits.time = std::chrono::milliseconds(request.value("milliseconds", 600'000));
  const Json groups = request.value("groups", Json::object());
  std::vector<Claim> known;
  for (const Json& group : groups) std::ranges::copy(ClaimsOf(group), std::back_inserter(known));

  const auto look = LookInside(request["pid"].get<pid_t>(), limits, known);
  if (!look.ok()) {
    return {{"error", absl::StatusCodeToString(look.status().code())},
            {"message", std::string(look.status().message())}};
  }
  Json answer = {
      {"complete", look->complete()}, {"gaps", look->gaps()}, {"objects", look->objects()}};
  for (const auto& [name, group] : groups.items()) {
    Json& keepers = answer["groups"][name] = Json::array();
    for (const Kept& kept : look->KeepersOf({ClaimsOf(group), group.value("package", "")})) {
      keepers.push_back(ToJson(kept.keeper));
      keepers.back().update({{"weight", kept.weight}, {"claims", kept.claims}});
    }
  }
  for (const std::string file : request.value("cells", Json::array())) {
    const auto cell = look->CellOf(file);
    answer["cells"][file] = cell ? Json{{"number", cell->number}, {"lines", cell->lines}} : Json();
  }
  if (request.contains("largest")) {
    for (const Holdings& holdings : look->Largest(request["largest"])) {
      answer["largest"].push_back(ToJson(holdings.keeper));
      answer["largest"].back()["bytes"] = holdings.contents.bytes();
    }
  }
  rusage usage = {};
  getrusage(RUSAGE_SELF, &usage);
  answer["peak_memory"] = usage.ru_maxrss << 10;
  return answer;
}

}  // namespace
}  // namespace gputrace::inspect

int main() {
  using nlohmann::json;
  for (std::string line; std::getline(std::cin, line);) {
    std::cout << gputrace::inspect::Answer(json::parse(line))
                     .dump(-1, ' ', true, json::error_handler_t::replace)
              << std::endl;
  }
}

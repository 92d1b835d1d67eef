#include "runtime/plan.hpp"

#include "base/error.hpp"

namespace plait {

std::string_view name_of(StepReport::Kind kind) {
  constexpr std::string_view kNames[] = {"fused", "decomposed", "single"};
  return kNames[static_cast<int>(kind)];
}

void Plan::execute(const Invocation& invocation) const {
  require(invocation.inputs.size() == inputs.size(), "the plan takes ", inputs.size(),
          " inputs, but got ", invocation.inputs.size());
  require(invocation.outputs.size() == outputs.size(), "the plan gives ", outputs.size(),
          " outputs, but got ", invocation.outputs.size());
  const int64_t needed = executable->report().scratchpad_bytes;
  require(!invocation.scratchpad.data() || std::ssize(invocation.scratchpad) >= needed,
          "the scratchpad has ", invocation.scratchpad.size(), " bytes, but the plan needs ",
          needed, " for its nthr of ", options.nthr);
  if (!invocation.times.empty()) {
    require(options.profile, "step times need a plan that was compiled with the profile option");
    require(invocation.times.size() == steps.size(), "the plan has ", steps.size(),
            " steps to time, but got room for ", invocation.times.size());
  }
  executable->run(invocation);
}

}  // namespace plait

// Runs a decomposed step: each item is a slice, whose whole scratchpad is the task's slot.
#include "backends/cpu/executor/built_schedule.hpp"
#include "backends/cpu/kernel_factories.hpp"
#include "base/text.hpp"

namespace plait::cpu {
namespace {

Options on_one_thread(Options options) {
  options.nthr = 1;
  return options;
}

class DecomposedKernel final : public Kernel {
 public:
  DecomposedKernel(const Step& step, const Decomposed& work, const Options& options)
      : inputs_(step.inputs),
        outputs_(step.outputs),
        body_(*work.body, on_one_thread(options), true) {
    Phase slices{element_count(work.grid)};
    for (const KernelPtr& kernel : body_.kernels()) {
      needs_.name += text(needs_.name.empty() ? "" : "; ", kernel->needs().name);
      for (const Phase& phase : kernel->needs().phases)
        slices.nanoseconds += phase.nanoseconds * slices.items;
    }
    needs_.phases = {slices};
    needs_.slot_bytes = body_.bytes();
    needs_.own_bytes = body_.own_bytes();
  }

  void run(int /*phase*/, int64_t item, const Frame& frame) const override {
    const auto start_of = [&](const Operand& operand) {
      int64_t offset = 0, rest = item;
      for (int axis = operand.rank(); axis-- > 0; rest /= operand.shape[axis]) {
        offset += rest % operand.shape[axis] * operand.strides[axis];
      }
      // An index operand's entry is a number, so this is no pointer arithmetic.
      const int64_t moved = operand.is_index ? offset : offset * bits_of(operand.dtype) / 8;
      return reinterpret_cast<void*>(  // NOLINT(performance-no-int-to-ptr)
          reinterpret_cast<int64_t>(frame.buffers[operand.buffer]) + moved);
    };
    body_.bind(
        frame.slot, [&](int64_t port) { return start_of(inputs_[port]); },
        [&](int64_t port) { return start_of(outputs_[port]); });
    for (int step = 0; step < std::ssize(body_.kernels()); ++step)
      body_.run_serially(frame.slot, step);
  }

 private:
  std::vector<Operand> inputs_, outputs_;
  BuiltSchedule body_;
};

}  // namespace

KernelPtr make_decomposed_kernel(const KernelRequest& request) {
  return std::make_unique<DecomposedKernel>(request.step, std::get<Decomposed>(request.step.work),
                                            request.options);
}

}  // namespace plait::cpu

// The per-call path: everything between Python's arrays and plait_execute.
#pragma once

#include "arrays.hpp"

namespace plait::python {

using PlanPtr = std::shared_ptr<Plan>;

// (name, dtype, shape, strides)
nb::tuple describe_port(const char* name, const Tensor& tensor);
// Equal for two lists of arrays if their types, devices, shapes and strides are.
nb::bytes layouts_of(const nb::tuple& arrays);

class Runner {
 public:
  // `recipe(port)` says how to allocate a port's array, as a callable and its arguments. It is
  // asked once for each binding, so that a call runs no Python code. `conform(arguments, ports)`,
  // unless it is None, may give arguments that fit in place of some that were refused.
  Runner(PlanPtr plan, std::shared_ptr<Runtime> runtime, bool profiling, nb::object recipe,
         nb::object conform);

  // The arguments are the inputs, then optionally the value of each dimension.
  // Allocates the outputs if `given` is None.
  nb::list run(const nb::tuple& arguments, nb::handle given);

  // The plan that ran last, and that run's step times if the plan was compiled to profile.
  PlanPtr last_plan() const { return last_ ? last_->plan : plan_; }
  std::string profile(plait_format format) const;

 private:
  struct Allocation {
    nb::object function, arguments;
    nb::object operator()() const;
  };
  struct Binding {
    PlanPtr plan;
    plait_plan_info info;
    std::vector<int64_t> dimensions;
    std::vector<Allocation> outputs;
    std::optional<Allocation> scratchpad;
  };
  enum class Role { input, own_output, given_output };

  nb::list execute(const nb::tuple& arguments, nb::handle given);
  void read(ArrayReader& reader, nb::handle object, const plait_port& port, Role role,
            Tensor& tensor) const;
  std::shared_ptr<const Binding> bind(const nb::tuple& arguments, List<Tensor> inputs);

  PlanPtr plan_;
  std::shared_ptr<Runtime> runtime_;
  bool profiling_;
  nb::object recipe_, conform_;
  plait_plan_info info_;
  DLDevice device_;
  // Changed only while the GIL is held.
  std::shared_ptr<const Binding> last_;
  std::vector<plait_step_time> times_;
};

// The base of Python's Plan. A call like the one before it goes straight to the same runner, and
// any other to the method `_call`, which chooses.
struct Caller {
  static nb::object call(nb::handle self, const nb::args& inputs, const nb::kwargs& named);

  std::shared_ptr<Runner> runner;
  nb::object first_type;  // Of the inputs.
};

}  // namespace plait::python

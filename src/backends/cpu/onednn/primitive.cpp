#include "backends/cpu/onednn/primitive.hpp"

#include <array>
#include <oneapi/dnnl/dnnl_threadpool.hpp>

#include "backends/cpu/onednn/library.hpp"
#include "base/error.hpp"
#include "cache/cache.hpp"

namespace plait::cpu::onednn {
namespace {

constexpr size_t kMostArguments = 40;
// oneDNN does not say how much code it has generated.
constexpr int64_t kPrimitiveBytes = 64 << 10;

// oneDNN takes the thread count from the calling thread's own setting when it makes a primitive. It
// does so in the middle of a run too, once the thread has helped with another run while waiting.
class ConcurrencyScope {
 public:
  explicit ConcurrencyScope(int nthr) {
    dnnl_threadpool_interop_get_max_concurrency(&previous_);
    dnnl_threadpool_interop_set_max_concurrency(nthr);
  }
  ~ConcurrencyScope() { dnnl_threadpool_interop_set_max_concurrency(previous_); }

 private:
  int previous_ = 1;
};

// Reports the recorded thread count, whatever the runtime has, so that oneDNN splits its work and
// orders its sums in the same way on every pool.
class Bridge final : public dnnl::threadpool_interop::threadpool_iface {
 public:
  Bridge(threading::Runtime& runtime, int nthr) : runtime_(runtime), nthr_(nthr) {}

  int get_num_threads() const override { return nthr_; }
  bool get_in_parallel() const override { return in_parallel_; }
  uint64_t get_flags() const override { return 0; }
  void wait() override {}

  void parallel_for(int count, const std::function<void(int, int)>& work) override {
    if (count <= 1 || in_parallel_) {
      for (int i = 0; i < count; ++i) work(i, count);
      return;
    }
    const int tasks = std::min(count, nthr_);
    in_parallel_ = true;
    try {
      if (!failure)
        runtime_.parallel_for(tasks, [&](int task) {
          for (int i = task; i < count; i += tasks) work(i, count);
        });
    } catch (...) {
      failure = std::current_exception();
    }
    in_parallel_ = false;
  }

  std::exception_ptr failure;  // The runtime's, which may not pass through oneDNN.

 private:
  threading::Runtime& runtime_;
  int nthr_;
  bool in_parallel_ = false;  // Only written between regions.
};

[[noreturn]] void fail_with(dnnl_status_t status, const char* what) {
  fail(status == dnnl_out_of_memory ? ErrorKind::out_of_memory : ErrorKind::runtime,
       "oneDNN: ", what);
}

}  // namespace

const dnnl::engine& engine() {
  static const auto* const kEngine =
      new dnnl::engine(dnnl::engine::kind::cpu, 0);  // Outlives the cache.
  return *kEngine;
}

dnnl::memory::data_type data_type_of(DType dtype) {
  using enum dnnl::memory::data_type;
  constexpr std::array kTypes = {f32, bf16, f16, f8_e4m3, f8_e5m2, undef, s32, s8, u8, s4, u4, u8};
  return kTypes[static_cast<int>(dtype)];
}

dnnl::primitive_attr base_attributes() {
  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  attributes.set_fpmath_mode(dnnl::fpmath_mode::strict);
  return attributes;
}

Key::Key(std::string_view kind) : bytes_(text("onednn ", kind, " ")) {}

Key& Key::operator<<(int64_t number) {
  cache::append_key(bytes_, number);
  return *this;
}

Key& Key::operator<<(const Dims& numbers) {
  *this << std::ssize(numbers);
  for (const int64_t number : numbers) *this << number;
  return *this;
}

Key& Key::operator<<(const dnnl::memory::desc& description) {
  *this << description.get_dims() << static_cast<int64_t>(description.get_data_type());
  if (description.get_format_kind() != dnnl::memory::format_kind::blocked) {
    return *this << static_cast<int64_t>(description.get_format_kind());
  }
  return *this << description.get_strides() << description.get_inner_blks()
               << description.get_inner_idxs();
}

bool has_tuned_code(FunctionRef<dnnl::primitive_desc_base()> describe) {
  const ConcurrencyScope scope(1);
  try {
    const dnnl::primitive_desc_base description = describe();
    return description && !is_reference_code(description);
  } catch (const dnnl::error& error) {
    if (error.status == dnnl_out_of_memory) fail_with(error.status, error.what());
    return false;
  }
}

PrimitivePtr Primitive::get(Key key, int nthr, FunctionRef<dnnl::primitive_desc_base()> describe) {
  key << nthr;
  return cache::kernels().get<Primitive>(key.bytes(), [&]() -> cache::Made<Primitive> {
    const ConcurrencyScope scope(nthr);
    try {
      const dnnl::primitive_desc_base description = describe();
      if (!description) return {};
      return {std::make_shared<const Primitive>(description, nthr), kPrimitiveBytes};
    } catch (const dnnl::error& error) {
      fail_with(error.status, error.what());
    }
  });
}

PrimitivePtr Primitive::reorder(const dnnl::memory::desc& from, const dnnl::memory::desc& to,
                                int nthr) {
  return get(Key("reorder") << from << to, nthr, [&] {
    return dnnl::reorder::primitive_desc(engine(), from, engine(), to, base_attributes());
  });
}

Primitive::Primitive(const dnnl::primitive_desc_base& description, int nthr)
    : description_(description), primitive_(description.get()), nthr_(nthr) {}

dnnl::memory::desc Primitive::layout_of(int argument) const {
  return description_.query_md(dnnl::query::exec_arg_md, argument);
}

int64_t Primitive::scratchpad_bytes() const {
  return static_cast<int64_t>(description_.scratchpad_desc().get_size());
}

void Primitive::run(threading::Runtime& runtime, std::span<const Argument> arguments,
                    std::byte* scratchpad) const {
  // Memory objects hold their address, so executions that overlap cannot share them.
  std::array<dnnl::memory, kMostArguments> owners;
  std::array<dnnl_exec_arg_t, kMostArguments> bound;
  int count = 0;
  const auto bind = [&](int kind, const void* data) {
    const_dnnl_memory_desc_t layout =
        dnnl_primitive_desc_query_md(description_.get(), dnnl_query_exec_arg_md, kind);
    dnnl_memory_t memory = nullptr;
    const dnnl_status_t status =
        dnnl_memory_create(&memory, layout, engine().get(), const_cast<void*>(data));
    if (status != dnnl_success) fail_with(status, "an argument could not be bound");
    owners.at(count).reset(memory);
    bound[count++] = {kind, memory};
  };
  for (const Argument& argument : arguments) bind(argument.kind, argument.data);
  bind(DNNL_ARG_SCRATCHPAD, scratchpad);

  const ConcurrencyScope scope(nthr_);
  Bridge bridge(runtime, nthr_);
  dnnl_stream_t created = nullptr;
  dnnl_status_t status = dnnl_threadpool_interop_stream_create(&created, engine().get(), &bridge);
  const dnnl::stream stream(created);
  if (status == dnnl_success)
    status = dnnl_primitive_execute(primitive_.get(), created, count, bound.data());
  if (bridge.failure) std::rethrow_exception(bridge.failure);
  if (status != dnnl_success) fail_with(status, "a primitive failed");
}

}  // namespace plait::cpu::onednn

// oneDNN primitives that are made for a fixed thread count, shared through the kernel cache, and
// run on any of Plait's runtimes with a scratchpad of the caller's.
#pragma once

#include <memory>
#include <oneapi/dnnl/dnnl.hpp>
#include <span>
#include <string>

#include "base/function_ref.hpp"
#include "base/operand.hpp"
#include "threading/runtime.hpp"

namespace plait::cpu::onednn {

const dnnl::engine& engine();
dnnl::memory::data_type data_type_of(DType dtype);
// Attributes that leave the scratchpad to the caller.
dnnl::primitive_attr base_attributes();

// Builds a cache key out of everything that decides a primitive.
class Key {
 public:
  explicit Key(std::string_view kind);
  Key& operator<<(int64_t number);
  Key& operator<<(const Dims& numbers);
  Key& operator<<(const dnnl::memory::desc& description);
  const std::string& bytes() const { return bytes_; }

 private:
  std::string bytes_;
};

struct Argument {
  int kind;  // Such as DNNL_ARG_SRC.
  const void* data;
};

// Whether oneDNN has fallen back on its untuned code.
inline bool is_reference_code(const dnnl::primitive_desc_base& description) {
  return std::string_view(description.impl_info_str()).starts_with("ref");
}
// Whether it has any other for what `describe` gives, which may be empty. It generates none.
bool has_tuned_code(FunctionRef<dnnl::primitive_desc_base()> describe);

class Primitive {
 public:
  // `describe` runs on a miss, while oneDNN takes `nthr` for the thread count. It gives an empty
  // descriptor if there is no implementation, and then so is the result.
  static std::shared_ptr<const Primitive> get(Key key, int nthr,
                                              FunctionRef<dnnl::primitive_desc_base()> describe);
  static std::shared_ptr<const Primitive> reorder(const dnnl::memory::desc& from,
                                                  const dnnl::memory::desc& to, int nthr);

  Primitive(const dnnl::primitive_desc_base& description, int nthr);

  dnnl::memory::desc layout_of(int argument) const;
  int64_t scratchpad_bytes() const;
  std::string implementation() const { return description_.impl_info_str(); }
  bool is_reference() const { return is_reference_code(description_); }

  // Starts at most nthr tasks at a time.
  void run(threading::Runtime& runtime, std::span<const Argument> arguments,
           std::byte* scratchpad) const;

 private:
  dnnl::primitive_desc_base description_;
  dnnl::primitive primitive_;
  int nthr_;
};
using PrimitivePtr = std::shared_ptr<const Primitive>;

}  // namespace plait::cpu::onednn

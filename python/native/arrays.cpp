#include "arrays.hpp"

#include <algorithm>

namespace plait::python {
namespace {

struct TypePair {
  plait_dtype dtype;
  uint8_t code, bits;
};
constexpr TypePair kTypes[] = {{PLAIT_F32, kDLFloat, 32},
                               {PLAIT_BF16, kDLBfloat, 16},
                               {PLAIT_F16, kDLFloat, 16},
                               {PLAIT_S64, kDLInt, 64},
                               {PLAIT_S32, kDLInt, 32},
                               {PLAIT_BOOLEAN, kDLBool, 8},
                               {PLAIT_U8, kDLUInt, 8},
                               {PLAIT_S8, kDLInt, 8},
                               {PLAIT_F8_E4M3, kDLFloat8_e4m3fn, 8},
                               {PLAIT_F8_E5M2, kDLFloat8_e5m2, 8}};

plait_dtype dtype_of(uint8_t code, uint8_t bits) {
  for (const TypePair& pair : kTypes) {
    if (pair.code == code && pair.bits == bits) return pair.dtype;
  }
  return PLAIT_DTYPE_UNKNOWN;
}

const DLPackExchangeAPI* exchange_of(nb::handle type) {
  const nb::object capsule = nb::getattr(type, "__dlpack_c_exchange_api__", nb::none());
  if (!PyCapsule_IsValid(capsule.ptr(), "dlpack_exchange_api")) return nullptr;
  const auto* api = static_cast<const DLPackExchangeAPI*>(
      PyCapsule_GetPointer(capsule.ptr(), "dlpack_exchange_api"));
  const bool usable =
      api->header.version.major == DLPACK_MAJOR_VERSION && api->dltensor_from_py_object_no_sync;
  return usable ? api : nullptr;
}

// DLPack promises that every element can be reached, so the byte count sets no limit.
constexpr int64_t kUnlimited = INT64_MAX;

}  // namespace

std::optional<Array> ArrayReader::read(nb::handle object, bool writable) {
  if (!object.type().is(type_)) {
    type_ = object.type();
    exchange_ = exchange_of(type_);
  }
  if (exchange_) {
    DLTensor view;
    if (exchange_->dltensor_from_py_object_no_sync(object.ptr(), &view)) {
      PyErr_Clear();
      return std::nullopt;
    }
    return Array{{static_cast<char*>(view.data) + view.byte_offset, kUnlimited,
                  dtype_of(view.dtype.code, view.dtype.bits), view.ndim, view.shape, view.strides},
                 view.device};
  }
  nb::ndarray<> changeable;
  nb::ndarray<nb::ro> array;
  if (object.is_none() || !nb::try_cast(object, array, false) ||
      (writable && !nb::try_cast(object, changeable, false))) {
    return std::nullopt;
  }
  imported_.push_back(array);
  return Array{{const_cast<void*>(array.data()), kUnlimited,
                dtype_of(array.dtype().code, array.dtype().bits),
                static_cast<int32_t>(array.ndim()), array.shape_ptr(), array.stride_ptr()},
               {static_cast<DLDeviceType>(array.device_type()), array.device_id()}};
}

void* ArrayReader::current_stream(DLDevice device) const {
  void* stream = nullptr;
  if (exchange_ && exchange_->current_work_stream(device.device_type, device.device_id, &stream)) {
    throw nb::python_error();
  }
  return stream;
}

DLDevice parse_device(std::string_view name) {
  if (!name.starts_with("cuda")) return {kDLCPU, 0};
  return {kDLCUDA, name.size() > 5 ? std::stoi(std::string(name.substr(5))) : 0};
}

plait_bytes borrow_bytes(nb::handle array) {
  struct Owner {
    nb::object object;
    ArrayReader reader;
  };
  auto owner = std::make_unique<Owner>(Owner{nb::borrow(array), {}});
  const std::optional<Array> view = owner->reader.read(array, false);
  if (!view || view->device.device_type != kDLCPU) {
    throw nb::type_error("the data of a constant must be a DLPack array in host memory");
  }
  const int64_t size = span_bytes(view->tensor);
  const auto release = [](void* context) {
    if (!nb::is_alive()) return;
    const nb::gil_scoped_acquire lock;
    delete static_cast<Owner*>(context);
  };
  return {view->tensor.data, size, 1, release, owner.release()};
}

nb::object empty_array(const std::vector<int64_t>& shape, const std::vector<int64_t>& strides,
                       plait_dtype dtype) {
  const int32_t rank = static_cast<int32_t>(shape.size());
  if (strides.size() != shape.size()) throw nb::value_error("shape and strides differ in rank");
  const int64_t bytes = span_bytes({nullptr, 0, dtype, rank, shape.data(), strides.data()});
  if (dtype == PLAIT_S4 || dtype == PLAIT_U4) return empty_array({bytes}, {1}, PLAIT_U8);

  using Memory = std::shared_ptr<void>;
  auto* memory = new Memory(allocate(std::max<int64_t>(bytes, 1)));
  const nb::capsule owner(memory, [](void* held) noexcept { delete static_cast<Memory*>(held); });
  const std::vector<size_t> extents(shape.begin(), shape.end());
  const TypePair& pair = *std::ranges::find(kTypes, dtype, &TypePair::dtype);
  return nb::cast(nb::ndarray<nb::array_api>(memory->get(), rank, extents.data(), owner,
                                             strides.data(), {pair.code, pair.bits, 1}));
}

}  // namespace plait::python

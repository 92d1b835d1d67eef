#include "arrays.hpp"

#include <algorithm>
#include <utility>

#include "numpy_arrays.hpp"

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

plait_dtype dtype_of(DLDataType type) {
  for (const TypePair& pair : kTypes) {
    if (pair.code == type.code && pair.bits == type.bits && type.lanes == 1) return pair.dtype;
  }
  return PLAIT_DTYPE_UNKNOWN;
}

const DLPackExchangeAPI* look_up_exchange(nb::handle type) {
  const nb::object capsule = nb::getattr(type, "__dlpack_c_exchange_api__", nb::none());
  if (!PyCapsule_IsValid(capsule.ptr(), "dlpack_exchange_api")) return nullptr;
  const auto* api = static_cast<const DLPackExchangeAPI*>(
      PyCapsule_GetPointer(capsule.ptr(), "dlpack_exchange_api"));
  const bool usable =
      api->header.version.major == DLPACK_MAJOR_VERSION && api->dltensor_from_py_object_no_sync;
  return usable ? api : nullptr;
}

// DLPack lets the table be kept for as long as its type, which the reference here ensures.
const DLPackExchangeAPI* exchange_of(nb::handle type) {
  static nb::handle last_type;
  static const DLPackExchangeAPI* last_exchange = nullptr;
  if (type.is(last_type)) return last_exchange;
  const DLPackExchangeAPI* exchange = look_up_exchange(type);
  if (exchange) {
    last_exchange = exchange;
    std::exchange(last_type, type.inc_ref()).dec_ref();
  }
  return exchange;
}

// Results that went to a copy would be lost.
bool takes_writes(const DLManagedTensorVersioned& tensor) {
  return (tensor.flags & (DLPACK_FLAG_BITMASK_READ_ONLY | DLPACK_FLAG_BITMASK_IS_COPIED)) == 0;
}

// The direct view has no flags.
bool takes_writes(const DLPackExchangeAPI& exchange, nb::handle object) {
  DLManagedTensorVersioned* tensor = nullptr;
  if (exchange.managed_tensor_from_py_object_no_sync(object.ptr(), &tensor)) return false;
  const bool result = takes_writes(*tensor);
  if (tensor->deleter) tensor->deleter(tensor);
  return result;
}

// What nanobind is to import, having checked what it does not: the version, and for a copy.
nb::object checked_source(nb::handle object, bool writable) {
  nb::object capsule;
  try {
    capsule = object.attr("__dlpack__")(
        nb::arg("max_version") = nb::make_tuple(DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION));
  } catch (const nb::python_error&) {
    return nb::borrow(object);  // A buffer, or an array from before there were versions.
  }
  if (!PyCapsule_IsValid(capsule.ptr(), "dltensor_versioned")) return capsule;
  const auto& tensor = *static_cast<const DLManagedTensorVersioned*>(
      PyCapsule_GetPointer(capsule.ptr(), "dltensor_versioned"));
  const bool usable =
      tensor.version.major == DLPACK_MAJOR_VERSION && (!writable || takes_writes(tensor));
  return usable ? capsule : nb::none();
}

}  // namespace

std::optional<Array> ArrayReader::read(nb::handle object, bool writable) {
  if (!object.type().is(type_)) {
    type_ = object.type();
    is_numpy_ = is_numpy_array_type(type_);
    exchange_ = is_numpy_ ? nullptr : exchange_of(type_);
    if (!stream_source_) stream_source_ = exchange_;
  }
  if (is_numpy_) {
    const std::optional<Tensor> view = view_numpy_array(object, writable, extents_);
    if (view) return Array{*view, {kDLCPU, 0}};
  }
  if (!exchange_) return import(object, writable);
  DLTensor view;
  if (exchange_->dltensor_from_py_object_no_sync(object.ptr(), &view) ||
      (writable && !takes_writes(*exchange_, object))) {
    PyErr_Clear();
    return std::nullopt;
  }
  return Array{{static_cast<char*>(view.data) + view.byte_offset, kUnlimitedBytes,
                dtype_of(view.dtype), view.ndim, view.shape, view.strides},
               view.device};
}

std::optional<Array> ArrayReader::import(nb::handle object, bool writable) {
  const nb::object source = checked_source(object, writable);
  nb::ndarray<nb::ro> array;
  nb::ndarray<> changeable;
  if (source.is_none() ||
      !(writable ? nb::try_cast(source, changeable, false) : nb::try_cast(source, array, false))) {
    return std::nullopt;
  }
  if (writable) array = nb::ndarray<nb::ro>(changeable);
  imported_.emplace_back(object, array);
  const nb::dlpack::dtype type = array.dtype();
  return Array{{const_cast<void*>(array.data()), kUnlimitedBytes,
                dtype_of({type.code, type.bits, type.lanes}), static_cast<int32_t>(array.ndim()),
                array.shape_ptr(), array.stride_ptr()},
               {static_cast<DLDeviceType>(array.device_type()), array.device_id()}};
}

void* ArrayReader::current_stream(DLDevice device) const {
  void* stream = nullptr;
  if (stream_source_ &&
      stream_source_->current_work_stream(device.device_type, device.device_id, &stream)) {
    throw nb::python_error();
  }
  // Importing made the others ready on the default stream only.
  for (const auto& [object, array] : imported_) {
    if (stream) object.attr("__dlpack__")(nb::arg("stream") = reinterpret_cast<uintptr_t>(stream));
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
  // A PyTorch tensor lets go of its memory when its `data` is assigned, as `Module.to` does.
  const nb::object held = nb::hasattr(array, "detach") ? array.attr("detach")() : nb::borrow(array);
  auto owner = std::make_unique<Owner>(held);
  const std::optional<Array> view = owner->reader.read(held, false);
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

// Included before Highway by every SIMD source, to fix the targets and to dispatch among them:
//
//   #include "backends/cpu/kernels/simd.hpp"
//   #undef HWY_TARGET_INCLUDE
//   #define HWY_TARGET_INCLUDE "backends/cpu/kernels/this_file.cpp"
//   #include <hwy/foreach_target.h>
//   #include <hwy/highway.h>
#pragma once

#include "base/isa.hpp"

#if defined(__x86_64__) && !defined(PLAIT_SANITIZED)
#if defined(__clang_analyzer__)  // One target is enough to lint.
#define HWY_COMPILE_ONLY_STATIC
#define PLAIT_DISPATCH(isa, function) ((void)(isa), &HWY_STATIC_DISPATCH(function))
#else
#define HWY_COMPILE_ALL_ATTAINABLE
#define HWY_DISABLED_TARGETS \
  (HWY_SCALAR | HWY_EMU128 | HWY_SSSE3 | HWY_SSE4 | HWY_AVX3_DL | HWY_AVX3_SPR | HWY_AVX10_2)
// The address of `function` as compiled for `isa`. Kernels take it when they are built.
#define PLAIT_DISPATCH(isa, function)                          \
  ((isa) == ::plait::Isa::avx512_bf16 ? &N_AVX3_ZEN4::function \
   : (isa) == ::plait::Isa::avx512    ? &N_AVX3::function      \
   : (isa) == ::plait::Isa::avx2      ? &N_AVX2::function      \
                                      : &N_SSE2::function)
#endif
#else
#define HWY_COMPILE_ONLY_STATIC
#define PLAIT_DISPATCH(isa, function) ((void)(isa), &HWY_STATIC_DISPATCH(function))
#endif

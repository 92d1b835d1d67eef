// Pooling, and the convolutions for which cuDNN has no engine: one thread for each result. Tensors
// are [N, C, spatial...], and XShape and YShape are the spatial extents of the two sides.
constexpr int kSpatial = Taps::kRank, kRank = kSpatial + 2;

// Sets the spatial part of `x` to where tap `tap` of window `y` falls. False if that is padding.
DEVICE bool source_of(const I* y, const I* tap, I* x) {
  bool inside = true;
  UNROLL for (int i = 0; i < kSpatial; ++i) {
    x[2 + i] = y[2 + i] * WindowStrides::get(i) + tap[i] * Dilations::get(i) - PadsBegin::get(i);
    inside &= x[2 + i] >= 0 && x[2 + i] < XShape::get(i);
  }
  return inside;
}

// The inverse. False if no window has that tap on `x`.
DEVICE bool window_of(const I* x, const I* tap, I* y) {
  bool exists = true;
  UNROLL for (int i = 0; i < kSpatial; ++i) {
    const I start = x[2 + i] + PadsBegin::get(i) - tap[i] * Dilations::get(i);
    y[2 + i] = start / WindowStrides::get(i);
    exists &= start >= 0 && start % WindowStrides::get(i) == 0 && y[2 + i] < YShape::get(i);
  }
  return exists;
}

#define FOR_EACH_TAP(tap, number) \
  for (I tap[kSpatial], number = 0; Taps::unravel(number, tap), number < Taps::kCount; ++number)

#if defined(MAX_POOL)
// The first maximum of window `y`, where a NaN beats any number, and the number of its tap.
DEVICE I find_maximum(const Args& args, const I* y, X::Element& maximum) {
  I x[kRank] = {y[0], y[1]}, best = -1;
  maximum = convert<X::kElementType>(-infinity());
  FOR_EACH_TAP(tap, number) {
    if (!source_of(y, tap, x)) continue;
    const X::Element value = X::load(args, x);
    if (best < 0 || value > maximum || value != value) best = number, maximum = value;
  }
  return best;
}
#elif defined(AVERAGE_POOL)
DEVICE float divisor_of(const I* y) {
  float product = 1;
  UNROLL for (int i = 0; i < kSpatial; ++i) {
    const I low = kCountsPadding ? -PadsBegin::get(i) : 0;
    const I high = XShape::get(i) + (kCountsPadding ? PadsEnd::get(i) : 0);
    int count = 0;
    for (I tap = 0; tap < Taps::get(i); ++tap) {
      const I x = y[2 + i] * WindowStrides::get(i) + tap * Dilations::get(i) - PadsBegin::get(i);
      count += x >= low && x < high;
    }
    product *= count;
  }
  return product;
}
#endif

DEVICE auto result_at(const Args& args, const I* at) {
  I other[kRank] = {at[0], at[1]};
  float sum = 0;
#if defined(MAX_POOL) && !defined(BACKWARD)
  X::Element maximum;
  find_maximum(args, at, maximum);
  return maximum;
#elif defined(MAX_POOL)
  X::Element maximum;
  FOR_EACH_TAP(tap, number) {
    if (window_of(at, tap, other) && find_maximum(args, other, maximum) == number)
      sum += Y::load(args, other);
  }
  return sum;
#elif defined(AVERAGE_POOL) && !defined(BACKWARD)
  FOR_EACH_TAP(tap, number) if (source_of(at, tap, other)) sum += X::load(args, other);
  return sum / fmaxf(divisor_of(at), 1);
#elif defined(AVERAGE_POOL)
  FOR_EACH_TAP(tap, number)
  if (window_of(at, tap, other)) sum += Y::load(args, other) / divisor_of(other);
  return sum;
#else
  constexpr I kInputs = W::Shape::get(1), kOutputs = W::Shape::get(0) / kGroups;
  I w[kRank];
#if defined(BACKWARD_WEIGHTS)
  other[1] = at[0] / kOutputs * kInputs + at[1];
  for (I y[kRank] = {0, at[0]}; y[0] < Y::Shape::get(0); ++y[0]) {
    other[0] = y[0];
    for (I position = 0; position < YShape::kCount; ++position) {
      YShape::unravel(position, y + 2);
      if (source_of(y, at + 2, other)) sum += float(X::load(args, other)) * Y::load(args, y);
    }
  }
#elif defined(BACKWARD)
  FOR_EACH_TAP(tap, number) {
    if (!window_of(at, tap, other)) continue;
    Taps::unravel(number, w + 2);
    for (I c = 0; c < kOutputs; ++c) {
      other[1] = w[0] = at[1] / kInputs * kOutputs + c, w[1] = at[1] % kInputs;
      sum += float(Y::load(args, other)) * W::load(args, w);
    }
  }
#else
  FOR_EACH_TAP(tap, number) {
    if (!source_of(at, tap, other)) continue;
    Taps::unravel(number, w + 2);
    for (I c = 0; c < kInputs; ++c) {
      other[1] = at[1] / kOutputs * kInputs + c, w[0] = at[1], w[1] = c;
      sum += float(X::load(args, other)) * W::load(args, w);
    }
  }
#endif
  return sum;
#endif
}

// Threads follow the output's order in memory.
KERNEL {
  FOR_EACH_INDEX(Order, index) {
    I at[kRank];
    UNROLL for (int i = 0; i < kRank; ++i) at[OrderAxes::get(i)] = index[i];
    put(args, at, result_at(args, at));
  }
}

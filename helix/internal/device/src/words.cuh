// The types in which data moves.
#pragma once

using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;

// Values of dtype.Type.
enum Type : u32 { float16 = 6, float32 = 7, bfloat16 = 9 };

// A thread moves a Run in one access.
template <class T, u32 count>
struct alignas(count * sizeof(T)) Run {
  T at[count];
};

template <u32 count>
using Words = Run<u32, count>;
using Pair = Run<float, 2>;
using Quad = Run<float, 4>;

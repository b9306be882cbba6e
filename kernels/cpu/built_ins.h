// Stands before every bundled kernel on a driver that calls its built-in functions, and so saves all registers around
// each. These are the ones that inner loops meet. A definition takes the place of the library's own.
#ifdef POCL_DEVICE_ADDRESS_BITS  // a bundle may meet another driver
#define OWN inline __attribute__((always_inline, overloadable))

#define DEFINE_ORDER(T) \
    OWN T min(T a, T b) { return b < a ? b : a; } \
    OWN T max(T a, T b) { return a < b ? b : a; } \
    OWN T clamp(T x, T low, T high) { return min(max(x, low), high); }
DEFINE_ORDER(int)
DEFINE_ORDER(uint)
DEFINE_ORDER(long)

OWN uint mul_hi(uint a, uint b) { return (ulong)a * b >> 32; }

// From 2^23 on, floats are whole numbers.
#define DEFINE_ROUNDING(T, U) \
    OWN T fabs(T x) { return as_##T(as_##U(x) & 0x7FFFFFFFu); } \
    OWN T rint(T x) { \
        const T size = fabs(x), whole = size < 0x1p23f ? size + 0x1p23f - 0x1p23f : size; \
        return as_##T(as_##U(whole) | (as_##U(x) & 0x80000000u)); \
    }
DEFINE_ROUNDING(float, uint)
DEFINE_ROUNDING(float4, uint4)
DEFINE_ROUNDING(float8, uint8)

OWN uchar convert_uchar_sat(float x) { return (int)(x > 255.0f ? 255.0f : x > 0.0f ? x : 0.0f); }
OWN char convert_char_sat(float x) { return (int)(x > 127.0f ? 127.0f : x > -128.0f ? x : x == x ? -128.0f : 0.0f); }

#undef OWN
#endif

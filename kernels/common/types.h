// Element types, and moving runs of them between tensors and registers.
//
// -DSTORED      the C type in memory: float, an integer type, or ushort for a float of 16 bits
// -DHALF        1 where the elements are float16
// -DBFLOAT      1 where they are bfloat16
// -DINTEGER     1 where they are quantized numbers or plain bits
// -DRESULT      for those, the C type of a result where it differs from STORED
// -DHALF_SUMS   1 to multiply and accumulate in half, if the compiler has cl_khr_fp16
// -DSHORT_SUMS  1 where the kernel then moves its sums to float32
// -DALWAYS_INLINE   1 where Mesa would leave calls
// -DINLINE_PTX  1 where the compiler takes NVIDIA's instructions, which convert halves without leaving the registers
//
// No built-in function is called on a 16-wide vector anywhere: PoCL 3.0 gets those wrong.
// Mesa leaves a private value in memory if it is in a union, if a pointer to it is cast or given to vload or vstore, if
// it is an array with an initializer, or if it is a struct with padding. So structs name their padding.

#if WITH_ARM_PRINTF && defined(cl_arm_printf)
#pragma OPENCL EXTENSION cl_arm_printf : enable
#endif

#if HALF_SUMS && defined(cl_khr_fp16)
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
#define NATIVE_HALF 1
#endif

// Helpers take sizes as const arguments. Once they are inlined their loops unroll, and arrays become registers.
#ifdef __clang__
#define UNROLL _Pragma("clang loop unroll(full)")  // the plain pragma unrolls by 8 while the size is still unknown
#else
#define UNROLL _Pragma("unroll")
#endif
#if (defined(__SPIR64__) || defined(__SPIRV64__)) && !defined(__OPTIMIZE__)
// Mesa inlines by itself, and LLVM's inlining would hide each first member from it behind a cast. It drops the pragma,
// and unrolls a long body only where a 64-bit counter is itself an index into a private array.
#if !ALWAYS_INLINE
#define INLINE static
#endif
#define EACH(i, count) \
    UNROLL for (int i = 0, i##_turn __attribute__((mode(DI))) = 0, i##_turns[32]; i < (count); \
                (count) <= 32 ? i##_turns[i##_turn] = 0 : 0, i##_turn++, i++)
#else
#define EACH(i, count) UNROLL for (int i = 0; i < (count); i++)
#endif
#ifndef INLINE
#define INLINE static inline __attribute__((always_inline))
#endif
#define PASTE_(a, b) a##b
#define PASTE(a, b) PASTE_(a, b)
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define CEIL_DIV(a, b) (((a) + (b) - 1) / (b))
#define SCATTER4(to, four) ((to)[0] = (four).x, (to)[1] = (four).y, (to)[2] = (four).z, (to)[3] = (four).w)
#define GATHER4(from) (from)[0], (from)[1], (from)[2], (from)[3]

typedef global const uchar *bytes;
typedef global uchar *out_bytes;
typedef STORED stored;
#define SIZE ((int)sizeof(stored))

// `real` is an operand in a register, `sum` an accumulator, and `result` a value on its way out.
#if INTEGER
#ifndef RESULT
#define RESULT STORED
#endif
typedef stored real;
typedef int sum;
typedef RESULT result;
#elif NATIVE_HALF
typedef half real;
#if SHORT_SUMS
typedef float sum;
#else
typedef half sum;
#endif
typedef float result;
#else
typedef float real;
typedef float sum;
typedef float result;
#endif
#if INTEGER
#define RESULT_SIZE ((int)sizeof(result))
#else
#define RESULT_SIZE SIZE  // in memory
#endif

// Defines read_NAME and write_NAME. They move `count` elements in the widest words that `align` allows, which is the
// alignment in bytes of the row; the run starts at a multiple of `count` within it.
#define PER_WORD(WORD, T) MAX((int)(sizeof(WORD) / sizeof(T)), 1)
#define WHOLE_uint4(lanes) (uint4)(lanes[0], lanes[1], lanes[2], lanes[3])
#define WHOLE_uint2(lanes) (uint2)(lanes[0], lanes[1])
#define WHOLE_uint(lanes) lanes[0]
#define SPLIT_uint4(lanes, word) SCATTER4(lanes, word)
#define SPLIT_uint2(lanes, word) lanes[0] = word.x, lanes[1] = word.y
#define SPLIT_uint(lanes, word) lanes[0] = word
// Element `j` of a word's 32-bit lanes, and the lane `j` that elements make. A word is taken apart lane by lane,
// because some compilers split the access of one that is cast whole.
#define IS_FLOAT(T) ((T)0.5f != 0)
#define PER_LANE(T) PER_WORD(uint, T)
#define DEFINE_LANES(NAME, T) \
    INLINE T NAME##_of_lanes(const uint *lanes, const int j) { \
        if (sizeof(T) == 8) return (T)((ulong)lanes[2 * j + 1] << 32 | lanes[2 * j]); \
        const uint lane = lanes[j / PER_LANE(T)]; \
        return IS_FLOAT(T) ? (T)as_float(lane) : (T)(lane >> 8 * (int)sizeof(T) * (j % PER_LANE(T))); \
    } \
    INLINE uint lane_of_##NAME(const T *parts, const int j) { \
        if (sizeof(T) == 8) return (uint)((ulong)parts[j / 2] >> 32 * (j % 2)); \
        if (sizeof(T) == 2) return (ushort)parts[2 * j] | (uint)(ushort)parts[2 * j + 1] << 16; \
        if (sizeof(T) == 1) return as_uint((uchar4)(GATHER4(parts + 4 * j))); \
        return IS_FLOAT(T) ? as_uint((float)parts[j]) : (uint)parts[j]; \
    }
#define READ_WORDS(WORD, NAME, T) \
    EACH(i, count / PER_WORD(WORD, T)) { \
        const WORD whole = ((global const WORD *)from)[i]; \
        uint lanes[sizeof(WORD) / 4]; \
        SPLIT_##WORD(lanes, whole); \
        EACH(j, PER_WORD(WORD, T)) to[i * PER_WORD(WORD, T) + j] = NAME##_of_lanes(lanes, j); \
    }
#define WRITE_WORDS(WORD, NAME, T) \
    EACH(i, count / PER_WORD(WORD, T)) { \
        uint lanes[sizeof(WORD) / 4]; \
        EACH(j, (int)sizeof(WORD) / 4) lanes[j] = lane_of_##NAME(from + i * PER_WORD(WORD, T), j); \
        ((global WORD *)to)[i] = WHOLE_##WORD(lanes); \
    }
#define FITS(WORD, T) (sizeof(WORD) > sizeof(T) && align >= (int)sizeof(WORD) && count % PER_WORD(WORD, T) == 0)
#define IN_WIDEST_WORDS(MOVE, NAME, T) \
    if (FITS(uint4, T)) MOVE(uint4, NAME, T) else if (FITS(uint2, T)) MOVE(uint2, NAME, T) \
    else if (FITS(uint, T)) MOVE(uint, NAME, T)
#define DEFINE_ACCESS(NAME, T) \
    DEFINE_LANES(NAME, T) \
    INLINE void read_##NAME(T *to, const int count, bytes from, const int align) { \
        IN_WIDEST_WORDS(READ_WORDS, NAME, T) else EACH(i, count) to[i] = ((global const T *)from)[i]; \
    } \
    INLINE void write_##NAME(out_bytes to, const T *from, const int count, const int align) { \
        IN_WIDEST_WORDS(WRITE_WORDS, NAME, T) else EACH(i, count) ((global T *)to)[i] = from[i]; \
    }

DEFINE_ACCESS(stored, stored)
DEFINE_ACCESS(floats, float)
DEFINE_ACCESS(results, result)

#define MAX_RUN 16

// Rounds to the nearest, and ties to even. The carry would turn some NaNs into numbers.
INLINE ushort to_bfloat(float value) {
    const uint bits = as_uint(value);
    return value != value ? 0x7FFF : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

// Compilers that know half move a vector of them whole. Others get words, and convert those in private memory.
#if NATIVE_HALF
#define VECTOR_HALVES 1
#define REAL half
#define READ_HALVES(count, i, halves) ((global const half##count *)halves)[i]
#elif defined(cl_khr_fp16) && !defined(__NV_CL_C_VERSION) && !INLINE_PTX
#define VECTOR_HALVES 1
#define REAL float
#define READ_HALVES(count, i, halves) vloada_half##count(i, halves)
#endif

INLINE void load_run(real *to, const int count, bytes from, const int align) {
#if HALF && VECTOR_HALVES
    global const half *halves = (global const half *)from;
    if (align >= 16 && count % 8 == 0) {
        EACH(i, count / 8) {
            const PASTE(REAL, 8) eight = READ_HALVES(8, i, halves);
            SCATTER4(to + 8 * i, eight.lo), SCATTER4(to + 8 * i + 4, eight.hi);
        }
    } else if (align >= 8 && count % 4 == 0) {
        EACH(i, count / 4) {
            const PASTE(REAL, 4) four = READ_HALVES(4, i, halves);
            SCATTER4(to + 4 * i, four);
        }
    } else if (align >= 4 && count % 2 == 0) {
        EACH(i, count / 2) {
            const PASTE(REAL, 2) two = READ_HALVES(2, i, halves);
            to[2 * i] = two.x, to[2 * i + 1] = two.y;
        }
    } else {
        EACH(i, count) to[i] = vload_half(i, halves);
    }
#elif HALF
    stored raw[MAX_RUN] __attribute__((aligned(16)));
    read_stored(raw, count, from, align);
#if INLINE_PTX
    EACH(i, count) __asm__("cvt.f32.f16 %0, %1;" : "=f"(to[i]) : "h"(raw[i]));
#else
    if (count % 4 == 0) {
        EACH(i, count / 4) vstore4(vload_half4(i, (const half *)raw), i, to);
    } else {
        EACH(i, count) to[i] = vload_half(i, (const half *)raw);
    }
#endif
#elif BFLOAT
    stored raw[MAX_RUN];
    read_stored(raw, count, from, align);
    EACH(i, count) to[i] = as_float((uint)raw[i] << 16);
#else
    read_stored(to, count, from, align);
#endif
}

INLINE void store_run(out_bytes to, const result *from, const int count, const int align) {
#if HALF && VECTOR_HALVES
    global half *halves = (global half *)to;
    if (align >= 16 && count % 8 == 0) {
        EACH(i, count / 8) vstorea_half8_rte((float8)(GATHER4(from + 8 * i), GATHER4(from + 8 * i + 4)), i, halves);
    } else if (align >= 8 && count % 4 == 0) {
        EACH(i, count / 4) vstorea_half4_rte((float4)(GATHER4(from + 4 * i)), i, halves);
    } else if (align >= 4 && count % 2 == 0) {
        EACH(i, count / 2) vstorea_half2_rte((float2)(from[2 * i], from[2 * i + 1]), i, halves);
    } else {
        EACH(i, count) vstore_half_rte(from[i], i, halves);
    }
#elif HALF
    stored raw[MAX_RUN] __attribute__((aligned(16)));
#if INLINE_PTX
    EACH(i, count) __asm__("cvt.rn.f16.f32 %0, %1;" : "=h"(raw[i]) : "f"(from[i]));
#else
    if (count % 4 == 0) {
        EACH(i, count / 4) vstore_half4_rte(vload4(i, from), i, (half *)raw);
    } else {
        EACH(i, count) vstore_half_rte(from[i], i, (half *)raw);
    }
#endif
    write_stored(to, raw, count, align);
#elif BFLOAT
    stored raw[MAX_RUN];
    EACH(i, count) raw[i] = to_bfloat(from[i]);
    write_stored(to, raw, count, align);
#else
    write_results(to, from, count, align);
#endif
}

INLINE real load_one(bytes from) {
    real value;
    load_run(&value, 1, from, 1);
    return value;
}

// A run at the edge of a tensor: only the first `valid` elements are touched, and the others read as zero.
INLINE void load_edge(real *to, const int count, bytes from, int valid, const int align) {
    if (valid >= count) {
        load_run(to, count, from, align);
    } else {
        EACH(i, count) to[i] = i < valid ? load_one(from + i * SIZE) : 0;
    }
}

INLINE void store_edge(out_bytes to, const result *from, const int count, int valid, const int align) {
    if (valid >= count) {
        store_run(to, from, count, align);
    } else {
        EACH(i, count - 1) if (i < valid) store_run(to + i * RESULT_SIZE, from + i, 1, 1);
    }
}

// Division of numbers under 2^31 by a multiplication, with constants from the host.
typedef struct { int value; uint magic, shift; } Divisor;
#define DIVISOR_ARGS(name) int name, uint name##_magic, uint name##_shift
#define DIVISOR(name) {name, name##_magic, name##_shift}

INLINE int divide(int x, Divisor by) { return (mul_hi((uint)x, by.magic) + (uint)x) >> by.shift; }

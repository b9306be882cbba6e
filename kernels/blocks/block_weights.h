// Loading packed weights and expanding them in registers. A vector's lanes are neighbouring rows of weights, which
// are neighbouring columns of the result. rhs is the panels, and the rows of lhs are aligned and padded to chunks.
//
// -DLANES          2, 4, 8 or 16
// -DUNPACK_BYTES   1 to spread levels over bytes and convert those, for a GPU on which masks and shifts are slow
#include "gemm/gemm.h"
#include "blocks/block_layout.h"

#define VECTOR(type) PASTE(type, LANES)
typedef VECTOR(float) floats;
typedef VECTOR(uint) words;
typedef VECTOR(ushort) shorts;
#define AS_FLOATS PASTE(as_float, LANES)

#if LANES == 16
#define CONVERT(type, v) (VECTOR(type))(convert_##type##8((v).lo), convert_##type##8((v).hi))
// A field is aligned to 32 bytes at most.
#define LOAD(type, from) (VECTOR(type))(((global const type##8 *)(from))[0], ((global const type##8 *)(from))[1])
#else
#define CONVERT(type, v) VECTOR(convert_##type)(v)
#define LOAD(type, from) (*(global const VECTOR(type) *)(from))
#endif

// Where the compiler moves vectors of halves whole, each number is widened as it is loaded. That leaves no half to
// convert in private memory, and no padding in the structs below. Elsewhere they stay as narrow as they are stored.
#if defined(cl_khr_fp16) && !defined(__NV_CL_C_VERSION) && !INLINE_PTX
#define WIDE_uchar uint
#define WIDE_ushort uint
#define WIDE_char int
#define NARROW(type) VECTOR(WIDE_##type)
#define WIDEN(type, v) CONVERT(type, v)
#define LOAD_NARROW(type, from) WIDEN(WIDE_##type, LOAD(type, from))
typedef floats halves;
#define from_halves(values) (values)
#define HALVES(from) ((global const half *)(from))
#if LANES == 16
#define LOAD_HALVES(from) (floats)(vloada_half8(0, HALVES(from)), vloada_half8(1, HALVES(from)))
#else
#define LOAD_HALVES(from) VECTOR(vloada_half)(0, HALVES(from))
#endif
#else
#define NARROW(type) VECTOR(type)
#define LOAD_NARROW LOAD
typedef shorts halves;
#define LOAD_HALVES(from) LOAD(ushort, from)
INLINE floats from_halves(shorts bits) {
#if INLINE_PTX
    const union { shorts whole; ushort parts[LANES]; } from = {bits};
    union { floats whole; float parts[LANES]; } to;
    EACH(i, LANES) __asm__("cvt.f32.f16 %0, %1;" : "=f"(to.parts[i]) : "h"(from.parts[i]));
    return to.whole;
#elif LANES == 16
    return (floats)(vload_half8(0, (const half *)&bits), vload_half8(1, (const half *)&bits));
#else
    return VECTOR(vload_half)(0, (const half *)&bits);
#endif
}
#endif

#if SCALE == SCALE_HALF
#define LOAD_SCALE(from) LOAD_HALVES(from)
#define SCALE_VALUE(bits) from_halves(bits)
typedef halves scale_bits;
#elif SCALE == SCALE_BFLOAT
#define LOAD_SCALE(from) LOAD_NARROW(ushort, from)
#define SCALE_VALUE(bits) AS_FLOATS(CONVERT(uint, bits) << 16)
typedef NARROW(ushort) scale_bits;
#elif SCALE == SCALE_FLOAT
#define LOAD_SCALE(from) LOAD(float, from)
#define SCALE_VALUE(bits) (bits)
typedef floats scale_bits;
#elif SCALE == SCALE_UCHAR || SCALE == SCALE_NIBBLE
#define LOAD_SCALE(from) LOAD_NARROW(uchar, from)
#define SCALE_VALUE(bits) CONVERT(float, bits)
typedef NARROW(uchar) scale_bits;
#else
#define LOAD_SCALE(from) LOAD_NARROW(char, from)
#define SCALE_VALUE(bits) CONVERT(float, bits)
typedef NARROW(char) scale_bits;
#endif

#if BITS == 6
typedef NARROW(ushort) high_bits;
#else
typedef NARROW(uchar) high_bits;
#endif

// The rows of weights that a work-item reads, and where they start in an image of all panels.
typedef struct { bytes panel; uint row, pixel; } Columns;

// These two are as loaded, so that loads can run far ahead of the arithmetic.
typedef struct {
    words levels[OCTET_WORDS];
#if HIGH_BITS
    high_bits high;
#endif
} Octet;

typedef struct {
    scale_bits scale;
#if ZERO == ZERO_UCHAR
    NARROW(uchar) zero;
#elif ZERO != ZERO_MIDDLE
    scale_bits zero;
#endif
#if FACTOR_COUNT
    halves factors[FACTOR_COUNT];
#endif
} Block;

typedef struct { floats scale, zero; } Scaling;

// Columns past the last panel read that panel again.
INLINE Columns open_columns(Gemm g, uint col) {
    const uint panel = min(col, (uint)g.n - 1) / PANEL_ROWS, row = col % PANEL_ROWS;
    const Columns columns = {g.rhs + panel * g.rhs_stride, row, panel * (uint)(g.rhs_stride / 16) + row / 4};
    return columns;
}

#define GROUP_OF(c, chunk) ((c).panel + (ulong)((chunk) / (GROUP / CHUNK)) * (GROUP_BYTES * PANEL_ROWS))
#define OCTET_IN_GROUP(chunk, octet) ((chunk) % (GROUP / CHUNK) * 4 + (octet))

// In each byte, the level of iq4_nl that its low nibble stands for. Each bit of the nibble halves the table.
INLINE words looked_up(words nibbles) {
#define EITHER(bit, first, second) ((first) ^ (((first) ^ (second)) & (nibbles >> bit & 0x01010101u) * 255))
#define TWO(a, b) EITHER(0, (a + 128u) * 0x01010101u, (b + 128u) * 0x01010101u)
#define FOUR(a, b, c, d) EITHER(1, TWO(a, b), TWO(c, d))
    const words lowest = FOUR(-127, -104, -83, -65), low = FOUR(-49, -35, -22, -10);
    const words high = FOUR(1, 13, 25, 38), highest = FOUR(53, 69, 89, 113);
    const words negative = EITHER(2, lowest, low), positive = EITHER(2, high, highest);
    return EITHER(3, negative, positive);
}

INLINE Octet load_octet(Columns c, uint chunk, uint octet) {
    const bytes group = GROUP_OF(c, chunk);
    const uint index = OCTET_IN_GROUP(chunk, octet);
    Octet loaded;
#if KEPT < 4
    const words low = CONVERT(uint, LOAD(ushort, group + FIELD(0, 2, index, c.row)));
    loaded.levels[0] = (low | low << 14) & 0x33333333u;
#elif KEPT < BITS
    EACH(i, 2) loaded.levels[i] = looked_up(LOAD(uint, group + FIELD(0, 4, index, c.row)) >> 4 * i);
#else
    EACH(i, OCTET_WORDS) loaded.levels[i] = LOAD(uint, group + FIELD(0, 4, index * OCTET_WORDS + i, c.row));
#endif
#if KEPT == 3
    // Bit i goes to the third bit of the word's nibble i. Adding 4 then moves the middle of 3 bits to that of 4.
    words third = CONVERT(uint, LOAD(uchar, group + FIELD(HIGH_AT, 1, index, c.row)));
    third = (third | third << 12) & 0x000F000Fu;
    third = (third | third << 6) & 0x03030303u;
    loaded.levels[0] += ((third << 2 | third << 5) & 0x44444444u) + 0x44444444u;
#endif
#if BITS == 6
    loaded.high = LOAD_NARROW(ushort, group + FIELD(HIGH_AT, 2, index, c.row));
#elif BITS == 5
    loaded.high = LOAD_NARROW(uchar, group + FIELD(HIGH_AT, 1, index, c.row));
#endif
    return loaded;
}

// The block that an octet belongs to.
INLINE Block load_block(Columns c, uint chunk, uint octet) {
    const bytes group = GROUP_OF(c, chunk);
    const uint index = OCTET_IN_GROUP(chunk, BLOCK < CHUNK ? octet : 0) * 8 / BLOCK;
    Block loaded;
    loaded.scale = LOAD_SCALE(group + FIELD(SCALES_AT, SCALE_SIZE, index, c.row));
#if SCALE == SCALE_NIBBLE
    loaded.zero = loaded.scale >> (scale_bits)4, loaded.scale &= (scale_bits)15;
#elif ZERO == ZERO_UCHAR
    loaded.zero = LOAD_NARROW(uchar, group + FIELD(ZEROS_AT, 1, index, c.row));
#elif ZERO != ZERO_MIDDLE
    loaded.zero = LOAD_SCALE(group + FIELD(ZEROS_AT, ZERO_SIZE, index, c.row));
#endif
#if FACTOR_COUNT
    EACH(i, FACTOR_COUNT) loaded.factors[i] = LOAD_HALVES(group + FIELD(FACTORS_AT, 2, i, c.row));
#endif
    return loaded;
}

INLINE Scaling scaling_of(Block block) {
    Scaling s = {SCALE_VALUE(block.scale), (floats)(1 << (BITS - 1))};
#if FACTOR_COUNT
    s.scale *= from_halves(block.factors[0]);
#endif
#if ZERO == ZERO_UCHAR
    s.zero = CONVERT(float, block.zero);
#elif ZERO != ZERO_MIDDLE
    s.zero = SCALE_VALUE(block.zero);
#endif
#if FACTOR_COUNT == 2
    s.zero *= from_halves(block.factors[1]);
#endif
    return s;
}

// (bits & mask) | rest. NVIDIA's assembler makes two instructions of that where both numbers are constants.
INLINE words masked_into(words bits, uint mask, words rest) {
#if INLINE_PTX
    union { words whole; uint parts[LANES]; } from = {bits}, to = {rest};
    EACH(i, LANES) __asm__("lop3.b32 %0, %1, %2, %0, 0xEA;" : "+r"(to.parts[i]) : "r"(from.parts[i]), "r"(mask));
    return to.whole;
#else
    return (bits & mask) | rest;
#endif
}

// Four levels of each row, one to a byte: the steps i for which QUAD_OF(i) is `quad`, each in BYTE_OF(i).
#define QUAD_OF(i) (BITS == 8 ? (i) / 4 : (i) / 2 % 2)
#define BYTE_OF(i) ((BITS == 8 ? (i) / 2 % 2 : (i) / 4) + (i) % 2 * 2)
INLINE words level_bytes(Octet o, const int quad) {
    words levels = BITS == 8 ? o.levels[quad % OCTET_WORDS] : o.levels[0] >> 4 * quad & 0x0F0F0F0Fu;
#if HIGH_BITS
    words high = CONVERT(uint, o.high);
    high |= high << (16 - HIGH_BITS);
    if (HIGH_BITS == 1) high |= high << 4;
    levels |= high << (4 - 2 * HIGH_BITS * quad) & ((1u << BITS) - 16) * 0x01010101u;
#endif
    return levels;
}

#if UNPACK_BYTES
// By a swizzle: LLVM would merge a shift and a mask with those above, and leave one of each for every level.
INLINE float4 byte_values(uint4 four, const int byte) {
    const uchar16 all = as_uchar16(four);
    return convert_float4(byte == 0 ? all.s048c : byte == 1 ? all.s159d : byte == 2 ? all.s26ae : all.s37bf);
}

// Step i of an octet, less its zero point.
INLINE floats centred_level(Octet o, const int i, Scaling s) {
    const words levels = level_bytes(o, QUAD_OF(i));
#if LANES == 8
    const floats level = (floats)(byte_values(levels.lo, BYTE_OF(i)), byte_values(levels.hi, BYTE_OF(i)));
#elif LANES == 2
    const floats level = byte_values(levels.xyxy, BYTE_OF(i)).lo;
#else
    const floats level = byte_values(levels, BYTE_OF(i));
#endif
    return ZERO == ZERO_MINIMUM ? level : level - s.zero;
}
#else
// Step i of an octet, less its zero point. The level stays where it is, and gets the exponent that makes its lowest
// bit worth 1, which takes neither a shift nor a conversion.
INLINE floats centred_level(Octet o, const int i, Scaling s) {
    const uint shift = LEVEL_SHIFT(i), exponent = (150 - shift) << 23;
    words bits = masked_into(o.levels[LEVEL_WORD(i)] >> i % 2 * 16, (BITS == 8 ? 255u : 15u) << shift, (words)exponent);
#if HIGH_BITS
    bits = masked_into(CONVERT(uint, o.high) << (4 + shift - HIGH_SHIFT(i)), ((1u << BITS) - 16) << shift, bits);
#endif
#if ZERO == ZERO_MINIMUM
    return AS_FLOATS(bits) - as_float(exponent);
#elif ZERO == ZERO_SCALE
    return (AS_FLOATS(bits) - as_float(exponent)) - s.zero;
#else
    return AS_FLOATS(bits) - (as_float(exponent) + s.zero);
#endif
}
#endif

INLINE floats weight(Octet o, const int i, Scaling s) {
    return ZERO == ZERO_MINIMUM ? centred_level(o, i, s) * s.scale - s.zero : centred_level(o, i, s) * s.scale;
}

// Adds an octet's products with `rows` rows of x, which are `pitch` apart. With few rows it is cheaper to scale their
// sums than the weights. A zero point is never taken out of the sum, which would turn an infinity into NaN.
INLINE void multiply_octet(floats *sums, const int rows, const float *x, const int pitch, Octet o, Scaling s) {
    if (rows <= 2 && ZERO != ZERO_MINIMUM) {
        EACH(row, rows) {
            floats part = x[row * pitch] * centred_level(o, 0, s);
            EACH(i, 7) part += x[row * pitch + i + 1] * centred_level(o, i + 1, s);
            sums[row] += part * s.scale;
        }
    } else {
        EACH(i, 8) {
            const floats w = weight(o, i, s);
            EACH(row, rows) sums[row] += x[row * pitch + i] * w;
        }
    }
}

INLINE void store_vector(Gemm g, int row, int col, floats sums) {
    sum totals[LANES];
    totals[0] = sums.s0, totals[1] = sums.s1;
#if LANES >= 4
    totals[2] = sums.s2, totals[3] = sums.s3;
#endif
#if LANES >= 8
    SCATTER4(totals + 4, sums.s4567);
#endif
#if LANES == 16
    SCATTER4(totals + 8, sums.s89ab), SCATTER4(totals + 12, sums.scdef);
#endif
    store_sums(g, row, col, totals, LANES);
}

#define FIRST_CHUNK(g) ((uint)(g).k_begin / CHUNK)
#define END_CHUNK(g) CEIL_DIV((uint)(g).k_end, CHUNK)

// Each lane's sum of four products of bytes: levels of BITS bits by signed numbers from -127 to 127.
//
// Without an instruction for that, a lane holds two sums of 16 bits, which are `widened` after at most SHORT_QUADS.
#include "cpu/cpu_vector.h"

typedef PASTE(int, WIDTH) ints;

#if defined(__clang__) && defined(__x86_64__) && defined(__AVX512VNNI__) && defined(__AVX512VL__)
#define WHOLE_SUMS "vpdpbusd %2, %1, %0"
#define IN_VECTOR "v"
#define RHS_SIGNED 0
#elif defined(__clang__) && defined(__aarch64__) && defined(__ARM_FEATURE_DOTPROD) && WIDTH == 4
#define WHOLE_SUMS "sdot %0.4s, %1.16b, %2.16b"
#define IN_VECTOR "w"
#define RHS_SIGNED 1
#else
#define RHS_SIGNED 1
#endif

#ifdef WHOLE_SUMS
#define SHORT_QUADS 8
#define widened(sums) (sums)

INLINE ints add_quad(ints sums, ints levels, ints x, const bool first) {
    if (first) sums = 0;
    __asm__(WHOLE_SUMS : "+" IN_VECTOR(sums) : IN_VECTOR(levels), IN_VECTOR(x));
    return sums;
}
#else
#define SHORT_QUADS (BITS == 8 ? 1 : 128 >> BITS)
#if defined(__clang__) && defined(__x86_64__) && defined(__AVX2__)
#define X86 1
#endif

// Only AVX-512 works on 16 lanes at once, and it has no vpsignb.
#if WIDTH == 16 && !(X86 && defined(__AVX512BW__) && BITS < 8)
#define PIECE_WIDTH 8
#define add_quad(sums, levels, x, first) \
    (ints)(add_pairs((sums).lo, (levels).lo, (x).lo, first), add_pairs((sums).hi, (levels).hi, (x).hi, first))
#define widened(sums) (ints)(join_pairs((sums).lo), join_pairs((sums).hi))
#else
#define PIECE_WIDTH WIDTH
#define add_quad add_pairs
#define widened join_pairs
#endif
typedef PASTE(int, PIECE_WIDTH) piece;

#if X86
// One statement for a product and its sum, or the compiler makes all the products first and spills them.
INLINE piece add_pairs(piece sums, piece levels, piece x, const bool first) {
    piece pairs;
#if BITS == 8
    // The instruction saturates, and takes one side unsigned: so the levels' signs move to x.
    __asm__("vpabsb %1, %0" : "=x"(pairs) : "x"(levels));
    __asm__("vpsignb %2, %1, %0\n vpmaddubsw %0, %3, %0" : "=&x"(sums) : "x"(x), "x"(levels), "x"(pairs));
#else
    if (first) __asm__("vpmaddubsw %2, %1, %0" : "=v"(sums) : "v"(levels), "v"(x));
    else __asm__("vpmaddubsw %3, %2, %1\n vpaddw %1, %0, %0" : "+v"(sums), "=&v"(pairs) : "v"(levels), "v"(x));
#endif
    return sums;
}

INLINE piece join_pairs(piece sums) {
    __asm__("vpmaddwd %1, %0, %0" : "+v"(sums) : "v"((piece)0x00010001));
    return sums;
}
#else
#if PIECE_WIDTH == 4
#define SHORTS(v) as_short8(v)
#else
#define SHORTS(v) as_short16(v)
#endif
#define ODD_BYTES(v) (SHORTS(v) >> (short)8)
#define EVEN_BYTES(v) ODD_BYTES(SHORTS(v) << (short)8)

INLINE piece add_pairs(piece sums, piece levels, piece x, const bool first) {
    const piece before = first ? (piece)0 : sums;
    return PASTE(as_int, PIECE_WIDTH)(SHORTS(before) + EVEN_BYTES(levels) * EVEN_BYTES(x) +
                                      ODD_BYTES(levels) * ODD_BYTES(x));
}

INLINE piece join_pairs(piece sums) { return (sums << 16 >> 16) + (sums >> 16); }
#endif
#endif

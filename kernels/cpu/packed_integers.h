// The products of matmul_packed.cl for 8-bit operands, of which each lane holds four steps.

#if defined(__clang__) && defined(__x86_64__)
#if defined(__AVX512VNNI__) && defined(__AVX512VL__)
#define VNNI 1
#elif WIDTH == 16 ? defined(__AVX512BW__) : defined(__AVX2__)
#define PAIRS 1
#endif
#endif

// VNNI multiplies unsigned by signed. Where the two are alike, lhs is moved by 128 as it is packed.
#if VNNI && LHS_SIGNED == RHS_SIGNED
#define PACKED_FLIP 0x80808080u
#else
#define PACKED_FLIP 0u
#endif

#define STEPS_AT_ONCE 2

#if PAIRS
// Without VNNI, only products of 16 bits are exact. So each block is widened into two halves: the words' even bytes,
// and their odd ones.
#define HALVES 2
#define PANELS local
typedef short shorts __attribute__((ext_vector_type(2 * WIDTH)));

INLINE vector upper_bytes(vector words, const bool is_signed) {
    return __builtin_astype(__builtin_astype(words, shorts) >> (short)8, vector) & (is_signed ? ~0u : 0x00FF00FFu);
}
#define WIDEN(even, odd, from, is_signed) \
    { \
        const vector words = from; \
        even = upper_bytes(words << 8, is_signed), odd = upper_bytes(words, is_signed); \
    }

INLINE void widen_panel(local vector *to, PACKED const vector *from, int depth) {
    for (long at = 0; at < depth * VECTORS; at++) WIDEN(to[at], to[PANEL + at], from[at], RHS_SIGNED)
}
#else
#define HALVES 1
#define PANELS PACKED
#endif

INLINE sum_vector byte_of(vector words, const int place, const bool is_signed) {
    const union { vector words; sum_vector numbers; } moved = {words << (24 - 8 * place)};
    return moved.numbers >> 24 & (is_signed ? -1 : 0xFF);
}

INLINE sum_vector add_products(sum_vector sums, vector a, vector b) {
#if VNNI
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(RHS_SIGNED ? a : b), "v"(RHS_SIGNED ? b : a));
#else
    EACH(place, 4) sums += byte_of(a, place, LHS_SIGNED) * byte_of(b, place, RHS_SIGNED);
#endif
    return sums;
}

INLINE void add_row(sum_vector *sums, const lane *a, const vector *b) {
#if PAIRS
    // In this very order, or the compiler makes all the products first and spills them. Zen broadcasts a float sooner.
    vector left, pairs[VECTORS];
    __asm__ volatile("vbroadcastss %1, %0" : "=v"(left) : "m"(*a));
    EACH(j, VECTORS) __asm__ volatile("vpmaddwd %2, %1, %0" : "=v"(pairs[j]) : "v"(left), "v"(b[j]));
    EACH(j, VECTORS) __asm__ volatile("vpaddd %1, %0, %0" : "+v"(sums[j]) : "v"(pairs[j]));
#else
    EACH(j, VECTORS) sums[j] = add_products(sums[j], (vector)*a, b[j]);
#endif
}

// What the sums of a panel start from: minus what moving lhs adds to them.
INLINE void first_sums(sum_vector *to, PANELS const vector *b, int depth) {
    sum_vector excess[VECTORS];
    EACH(j, VECTORS) excess[j] = 0;
    for (long step = 0; PACKED_FLIP && step < depth; step++) {
        EACH(j, VECTORS) excess[j] = add_products(excess[j], (vector)PACKED_FLIP, b[step * VECTORS + j]);
    }
    EACH(j, VECTORS) to[j] = -excess[j];
}

INLINE void adapt_lhs(lane *a, int depth) {
    for (int at = 0; (PACKED_FLIP || HALVES > 1) && at < depth; at += WIDTH) EACH(i, M0) {
        vector *own = (vector *)(a + LHS_AT(i, at));
#if PAIRS
        WIDEN(own[0], own[LHS_LANES / WIDTH], own[0], LHS_SIGNED)
#else
        *own ^= PACKED_FLIP;
#endif
    }
}

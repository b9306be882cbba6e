// Eight float16 values at any address. Debian's PoCL 3.1 takes the address of vload_half8 and vstore_half8 for a multiple
// of 16 bytes, and crashes where it is none. So they convert in private memory.
#ifndef LOOSE_HALVES
#define LOOSE_HALVES

typedef ushort8 loose_half_bits __attribute__((aligned(2)));

static inline __attribute__((always_inline)) float8 load_half8(global const half *from) {
    const ushort8 bits = *(global const loose_half_bits *)from;
    float8 values = vload_half8(0, (const half *)&bits);
#if defined(__clang__) && defined(__AVX__)
    __asm__("" : "+x"(values));  // or LLVM 15 compares them as float16, lane by lane
#endif
    return values;
}

static inline __attribute__((always_inline)) void store_half8(global half *to, float8 values) {
    ushort8 bits;
    vstore_half8(values, 0, (half *)&bits);
    *(global loose_half_bits *)to = bits;
}
#endif

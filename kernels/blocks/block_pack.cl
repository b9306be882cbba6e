// Reorders quantized weights from a file's format into the panels of block_layout.h. They stay quantized.
// A work-item moves an octet of one row. A format is the two functions that read one of its blocks.
//
// -DFORMAT                    one of the FORMAT_ values
// -DFILE_BLOCK, -DFILE_BYTES  the steps and bytes of its block
#include "blocks/block_layout.h"

#define FORMAT_Q4_0 1
#define FORMAT_Q8_0 2
#define FORMAT_Q4_K 3
#define FORMAT_Q6_K 4
#define FORMAT_NBITS 5
#define FORMAT_Q5_0 6
#define FORMAT_Q5_K 7
#define FORMAT_Q4_1 8
#define FORMAT_Q5_1 9
#define FORMAT_Q2_K 10
#define FORMAT_Q3_K 11
#define FORMAT_IQ4_NL 12

// The bits of the numbers that apply to a step.
typedef struct { uint scale, zero, factors[2]; } Numbers;

// Blocks are not aligned.
INLINE uint little_endian(bytes from, const int size) {
    uint value = 0;
    EACH(i, size) value |= (uint)from[i] << 8 * i;
    return value;
}

#if FORMAT == FORMAT_Q4_0 || FORMAT == FORMAT_Q4_1 || FORMAT == FORMAT_Q5_0 || FORMAT == FORMAT_Q5_1 || \
    FORMAT == FORMAT_IQ4_NL
INLINE uint read_level(bytes block, uint i) {
    const uint low = block[FILE_BYTES - 16 + i % 16] >> i / 16 * 4 & 15;
    return HIGH_BITS ? low | (block[2 + ZERO_SIZE + i / 8] >> i % 8 & 1) << 4 : low;
}
INLINE void read_numbers(Numbers *to, bytes block, uint i) {
    to->scale = little_endian(block, 2);
    to->zero = little_endian(block + 2, ZERO_SIZE) ^ 0x8000;  // the file's is added
}

#elif FORMAT == FORMAT_Q2_K
INLINE uint read_level(bytes block, uint i) { return block[16 + i / 128 * 32 + i % 32] >> i / 32 % 4 * 2 & 3; }
INLINE void read_numbers(Numbers *to, bytes block, uint i) {
    to->scale = block[i / 16];
    EACH(j, 2) to->factors[j] = little_endian(block + 80 + 2 * j, 2);
}

#elif FORMAT == FORMAT_Q3_K
INLINE uint read_level(bytes block, uint i) {
    return (block[32 + i / 128 * 32 + i % 32] >> i / 32 % 4 * 2 & 3) | (block[i % 32] >> i / 32 & 1) << 2;
}
INLINE void read_numbers(Numbers *to, bytes block, uint i) {
    to->scale = ((block[96 + i / 16 % 8] >> i / 128 * 4 & 15) | (block[104 + i / 16 % 4] >> i / 64 * 2 & 3) << 4) - 32;
    to->factors[0] = little_endian(block + 108, 2);
}

#elif FORMAT == FORMAT_Q8_0
INLINE uint read_level(bytes block, uint i) { return block[2 + i] ^ 128; }
INLINE void read_numbers(Numbers *to, bytes block, uint i) { to->scale = little_endian(block, 2); }

#elif FORMAT == FORMAT_Q4_K || FORMAT == FORMAT_Q5_K
INLINE uint read_level(bytes block, uint i) {
    const uint low = block[16 + 32 * HIGH_BITS + i / 64 * 32 + i % 32] >> i / 32 % 2 * 4 & 15;
    return HIGH_BITS ? low | (block[16 + i % 32] >> i / 32 & 1) << 4 : low;
}
INLINE void read_numbers(Numbers *to, bytes block, uint i) {
    // The first four 6-bit scales and minimums have a byte each, whose top bits belong to the last four.
    const bytes six = block + 4 + i / 32 % 4;
    to->scale = i < 128 ? six[0] & 63 : (six[8] & 15) | six[0] >> 6 << 4;
    to->zero = i < 128 ? six[4] & 63 : six[8] >> 4 | six[4] >> 6 << 4;
    EACH(j, 2) to->factors[j] = little_endian(block + 2 * j, 2);
}

#elif FORMAT == FORMAT_Q6_K
INLINE uint read_level(bytes block, uint i) {
    const uint low = block[i / 128 * 64 + i % 64] >> i / 64 % 2 * 4 & 15;
    return low | (block[128 + i / 128 * 32 + i % 32] >> i / 32 % 4 * 2 & 3) << 4;
}
INLINE void read_numbers(Numbers *to, bytes block, uint i) {
    to->scale = block[192 + i / 16];
    to->factors[0] = little_endian(block + 208, 2);
}

#elif FORMAT == FORMAT_NBITS
INLINE uint read_level(bytes block, uint i) {
    return block[SCALE_SIZE + ZERO_SIZE + i * BITS / 8] >> i * BITS % 8 & ((1 << BITS) - 1);
}
INLINE void read_numbers(Numbers *to, bytes block, uint i) {
    to->scale = little_endian(block, SCALE_SIZE);
    to->zero = little_endian(block + SCALE_SIZE, ZERO_SIZE);
}
#endif

INLINE void write_field(out_bytes group, const int at, const int size, uint index, uint row, uint value) {
    const out_bytes to = group + FIELD(at, size, index, row);
    if (size == 4) *(global uint *)to = value;
    if (size == 2) *(global ushort *)to = value;
    if (size == 1) *to = value;
}

INLINE void pack_octet(out_bytes panel, uint lane, uint step, bytes block, bool is_inside) {
    uint words[OCTET_WORDS] = {0}, high = 0;
    Numbers numbers = {0, 0, {0, 0}};
    if (is_inside) {
        read_numbers(&numbers, block, step % FILE_BLOCK);
        EACH(i, 8) {
            const uint level = read_level(block, step % FILE_BLOCK + i);
            words[LEVEL_WORD(i)] |= (HIGH_BITS ? level & 15 : level) << (LEVEL_SHIFT(i) + i % 2 * 16);
            high |= level >> 4 << HIGH_SHIFT(i);
        }
    }

    const out_bytes group = panel + (long)(step / GROUP) * (GROUP_BYTES * PANEL_ROWS);
    const uint within = step % GROUP;
#if KEPT < 4
    write_field(group, 0, 2, within / 8, lane, (words[0] & 0x3333) | (words[0] >> 14 & 0xCCCC));
    EACH(i, 8) high |= (words[0] >> (4 * i + 2) & 1) << i;
#elif KEPT < BITS
    write_field(group, 0, 4, within / 8, lane, words[0] | words[1] << 4);
#else
    EACH(i, OCTET_WORDS) write_field(group, 0, 4, within / 8 * OCTET_WORDS + i, lane, words[i]);
#endif
    write_field(group, HIGH_AT, KEPT == 3 ? 1 : HIGH_BITS, within / 8, lane, high);
    if (within % BLOCK == 0) {
        write_field(group, SCALES_AT, SCALE_SIZE, within / BLOCK, lane, numbers.scale);
        write_field(group, ZEROS_AT, ZERO_SIZE, within / BLOCK, lane, numbers.zero);
    }
    if (within == 0) EACH(i, FACTOR_COUNT) write_field(group, FACTORS_AT, 2, i, lane, numbers.factors[i]);
}

// A work-item takes a chunk of a row. Rows past `n` and steps past the last block are zeros.
kernel void block_pack(bytes rows, long rows_offset, long rows_stride, out_bytes panels, long panel_stride, int n,
                       int blocks, DIVISOR_ARGS(row_chunks)) {
    const Divisor chunks = DIVISOR(row_chunks);
    const uint lane = get_global_id(0) % PANEL_ROWS, id = get_global_id(0) / PANEL_ROWS;
    const uint panel = divide(id, chunks), first = (id - panel * row_chunks) * CHUNK, row = panel * PANEL_ROWS + lane;
    EACH(octet, CHUNK / 8) {
        const uint step = first + 8 * octet, block = step / FILE_BLOCK;
        const bytes from = rows + rows_offset + row * rows_stride + (long)block * FILE_BYTES;
        pack_octet(panels + panel * panel_stride, lane, step, from, row < (uint)n && block < (uint)blocks);
    }
}

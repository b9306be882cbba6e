// Checks a candidate's results where they lie, so that only a few numbers travel back to the host. Scalar code only.
// Each work-item takes every get_global_size(0)-th piece of SPAN elements.
//
// -DSTORED, -DEXPECTED   the C types of the output and of its reference
// -DHALF, -DBFLOAT, -DINTEGER   as in types.h
// -DSPAN                 1 on a GPU, where neighbouring work-items should read neighbouring elements
#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif

#define ANY_VALUE 0x7FC0A11Fu  // an expected float with these bits, a NaN, matches every result

#define EACH_ELEMENT(i, count) \
    for (long piece = get_global_id(0) * SPAN; piece < (count); piece += get_global_size(0) * SPAN) \
        for (long i = piece, end = min(piece + SPAN, (count)); i < end; i++)

// Leaves no element that would pass: NaN, or an integer half its range from the reference.
kernel void poison(global STORED *out, global const EXPECTED *expected, long count) {
    EACH_ELEMENT(i, count) {
#if INTEGER
        out[i] = expected[i] ^ (STORED)((ulong)1 << (8 * sizeof(STORED) - 1));
#elif HALF || BFLOAT
        out[i] = 0xFFFF;
#else
        out[i] = NAN;
#endif
    }
}

// Reports each work-item's number of wrong elements, and the index of one.
kernel void compare(global const STORED *out, global const EXPECTED *expected, long count, float absolute,
                    float relative, global long *report) {
    long wrong = 0, example = 0;
    EACH_ELEMENT(i, count) {
#if HALF
        const EXPECTED got = vload_half(i, (global const half *)out), wanted = expected[i];
#elif BFLOAT
        const EXPECTED got = as_float((uint)out[i] << 16), wanted = expected[i];
#else
        const EXPECTED got = out[i], wanted = expected[i];
#endif
#if INTEGER
        const ulong gap = got > wanted ? (ulong)got - (ulong)wanted : (ulong)wanted - (ulong)got;
        const bool right = gap <= absolute + relative * fabs((float)wanted);
#else
        const bool unjudged = sizeof(EXPECTED) == 4 && ((global const uint *)expected)[i] == ANY_VALUE;
        const bool right = unjudged || got == wanted || (got != got && wanted != wanted) ||
                           (wanted - wanted == 0 && fabs(got - wanted) <= absolute + relative * fabs(wanted));
#endif
        if (!right) wrong++, example = i;
    }
    report[2 * get_global_id(0)] = wrong;
    report[2 * get_global_id(0) + 1] = example;
}

// A sum of the words with odd weights, which any change of one word alters.
kernel void digest(global const uint *words, long count, global long *report) {
    uint total = 0;
    EACH_ELEMENT(i, count) total += (words[i] ^ words[i] >> 15) * (2 * (uint)i + 1);
    report[2 * get_global_id(0)] = total;
    report[2 * get_global_id(0) + 1] = 0;
}

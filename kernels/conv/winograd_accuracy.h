// Which outputs of a Winograd patch can be trusted.
//
// The rounding errors of all outputs of a patch scale with its largest transformed product, its `peak`. An output is
// trusted if the peak is at most MAX_PEAK times its own size, or the size that is expected for its window and filter:
//
//   expected = filter scale * sqrt(sum over the window of (channel scale * input)^2)
//
// The scales model |weight| as a filter's factor times a channel's. They are geometric means of samples of the weights
// that are not 0, which a few large ones hardly move. An estimate that is too low only costs time.
//
// `scales` holds a float for each filter, then one for each channel, then one that multiplies every filter's.
// `energies` holds the sum of squares over the channels, for each of the SIDE x SIDE pixels of each patch. Only a
// pixel of zeros has the energy 0.

#define MAX_PEAK 8.0f  // on ordinary data the peak is about 1.5 times the expected size
#define UNEVEN 32.0f  // where windows' energies differ more, the input is the cause, and a third of that is allowed
#define LARGEST_PEAK 1e34f  // beyond it, the output transform could overflow before the sums do
// A large pixel may meet a weight of 0, so it counts for at most this many times the energy of the pixels around it.
#define ONE_PIXEL 8.0f
#define INFINITE_BITS 0x7F800000u
#define NAN_BITS 0x7FC00000u
#define SAMPLES 8

typedef RUN_OF(uint) run_bits;

INLINE run read_run(bytes from, const int align) {
    float lanes[RUN];
    load_run(lanes, RUN, from, align);
    return JOIN(lanes);
}

INLINE float lane_sum(run values) {
    LANES(float, lanes, RUN, values);
    EACH(level, 3) EACH(c, RUN / 2) if (c < RUN / 2 >> level) lanes[c] += lanes[c + (RUN / 2 >> level)];
    return lanes[0];
}

// These bits are ordered as the magnitudes are, with NaN last, and are nearly linear in their logarithms.
INLINE run_bits magnitude_bits(run values) { return RUN_OF(as_uint)(values) & 0x7FFFFFFFu; }

INLINE run_bits larger_bits(run_bits a, run_bits b) { return a > b ? a : b; }

INLINE bool all_within(run_bits values, run_bits limits) {
    LANES(uint, over, RUN, limits - values);
    EACH(c, RUN - 1) over[0] |= over[c + 1];
    return over[0] >> 31 == 0;
}

typedef struct { run_bits logarithms, count; } Sample;
#define LOG_SHIFT 10  // so that the sum of a sample's logarithms fits a uint

INLINE void add_weights(Sample *sample, Gemm g, int filter, int position, int channel) {
    const bytes at = g.rhs + filter * g.rhs_stride + (position * g.window.channels.value + channel) * SIZE;
    const run_bits bits = magnitude_bits(read_run(at, RHS_ALIGN));
    sample->logarithms += bits >> LOG_SHIFT;
    sample->count += (bits + 0x7FFFFFFFu) >> 31;
}

INLINE float geometric_mean(uint logarithms, uint count) { return as_float(logarithms / max(count, 1u) << LOG_SHIFT); }

// Of all lanes together. Zeros count as they do in a root mean square.
INLINE float typical_weight(Sample sample, int runs) {
    uint logarithms = 0, count = 0;
    LANES(uint, sums, RUN, sample.logarithms);
    LANES(uint, counts, RUN, sample.count);
    EACH(c, RUN) logarithms += sums[c], count += counts[c];
    return geometric_mean(logarithms, count) * (runs ? sqrt((float)count / (runs * RUN)) : 1.0f);
}

// The share of the work-item that transforms this run of this filter.
INLINE void note_scales(global float *scales, Gemm g, int filter, int channel) {
    const int channels = g.window.channels.value;
#define SAMPLED_FILTER(i) ((int)((long)(i) * g.n / SAMPLES))
#define SAMPLED_CHANNEL(i) ((i) * (channels / RUN) / SAMPLES * RUN)
    if (channel == 0) {
        Sample row = {(run_bits)0u, (run_bits)0u};
        LOOP(i, SAMPLES) EACH(position, 9) add_weights(&row, g, filter, position, SAMPLED_CHANNEL(i));
        scales[filter] = typical_weight(row, SAMPLES * 9);
    }
    if (filter == 0) {
        Sample column = {(run_bits)0u, (run_bits)0u};
        LOOP(i, SAMPLES) EACH(position, 9) add_weights(&column, g, SAMPLED_FILTER(i), position, channel);
        LANES(uint, sums, RUN, column.logarithms);
        LANES(uint, counts, RUN, column.count);
        EACH(c, RUN) scales[g.n + channel + c] = geometric_mean(sums[c], counts[c]);
    }
    if (filter == 0 && channel == 0) {
        Sample whole = {(run_bits)0u, (run_bits)0u};
        LOOP(i, SAMPLES) EACH(j, SAMPLES) add_weights(&whole, g, SAMPLED_FILTER(i), (i + j) % 9, SAMPLED_CHANNEL(j));
        const float typical = typical_weight(whole, 0);
        scales[g.n + channels] = typical >= FLT_MIN ? 1.0f / typical : 0.0f;
    }
}

// A patch's work-items share its pixels out, so each takes those from `first` on that are `step` apart.
INLINE void note_energies(global float *energies, global const float *scales, Gemm g, Corner corner, int first,
                          int step) {
    global const run *channel_scales = (global const run *)(scales + g.n);
    _Pragma("nounroll") for (uint pixel = first; pixel < SIDE * SIDE; pixel += step) {
        const int y = pixel / SIDE, x = pixel % SIDE;
        const Tap tap = {y * g.window.y_stride + x * g.lhs_stride, y, x, 0, 0};
        const int runs = inside(g, corner, tap) ? g.window.channels.value / RUN : 0;
        run energy = 0.0f;
        run_bits any = 0u;
        _Pragma("unroll 8") for (int i = 0; i < runs; i++) {  // so that the loads wait together
            const run inputs = read_run(corner.at + tap.offset + i * (RUN * SIZE), LHS_ALIGN);
            const run scaled = channel_scales[i] * inputs;
            energy += scaled * scaled;
            any |= magnitude_bits(inputs);
        }
        energies[pixel] = lane_sum(any != 0u ? energy + FLT_MIN : energy);
    }
}

// A value for each output in a row of a patch.
typedef PASTE(float, PATCH) patch_row;
#if PATCH == 2
#define ROW_AT(p) ((patch_row)((p)[0], (p)[1]))
#define COLUMNS ((patch_row)(0.0f, 1.0f))
// How much the transforms enlarge independent values at each place of a line.
#define GAIN(i) ((i) == 0 || (i) == 3 ? 1.4f : 1.2f)
#else
#define ROW_AT(p) ((patch_row)((p)[0], (p)[1], (p)[2], (p)[3]))
#define COLUMNS ((patch_row)(0.0f, 1.0f, 2.0f, 3.0f))
#define GAIN(i) ((i) < 3 ? 1.65f : (i) < 5 ? 0.6f : 6.5f)
#endif

typedef struct { float least, most; } Range;

// Of the energies of a patch's windows. Only its first `rows` by `columns` outputs exist, and count for the least.
INLINE Range window_range(global const float *energies, int rows, int columns) {
    patch_row across[SIDE], least = INFINITY, most = 0.0f;
    EACH(y, SIDE) across[y] = ROW_AT(energies + AT(y, 0)) + ROW_AT(energies + AT(y, 1)) + ROW_AT(energies + AT(y, 2));
    EACH(y, PATCH) {
        const patch_row windows = across[y] + across[y + 1] + across[y + 2];
        if (y < rows) least = MIN(windows, least);
        most = MAX(windows, most);
    }
    // Every window of a small patch holds the four pixels in its middle.
    if (PATCH == 2) least = MIN(ONE_PIXEL * (across[0] + across[SIDE - 1]), least);
    least = COLUMNS < (float)columns ? least : (patch_row)INFINITY;
    LANES(float, low, PATCH, least);
    LANES(float, high, PATCH, most);
    Range range = {low[0], high[0]};
    EACH(x, PATCH) range.least = MIN(range.least, low[x]), range.most = MAX(range.most, high[x]);
    return range;
}

// It is 0 only for a window of zeros.
INLINE float window_energy(global const float *corner) {
    float largest = 0, others = 0;
    EACH(y, 3) EACH(x, 3) {
        const float energy = corner[AT(y, x)];
        others += MIN(largest, energy);
        largest = MAX(largest, energy);
    }
    return largest == 0 ? others : MIN(largest + others, ONE_PIXEL * others + FLT_MIN);
}

// 0 where the estimate overflows.
INLINE run_bits expected_size(float energy, run filter_scales) {
    const run expected = sqrt(energy) * filter_scales;
    return magnitude_bits(expected < INFINITY ? expected : (run)0.0f);
}

// The expected size is about half a typical output's, so an output counts as half too.
INLINE run_bits output_size(run output) { return magnitude_bits(0.5f * output); }

INLINE run_bits least_output(const run *outputs, int rows, int columns) {
    run_bits least = INFINITE_BITS;
    EACH(y, PATCH) EACH(x, PATCH) {
        const run_bits size = output_size(outputs[AT(y, x)]);
        if (y < rows && x < columns) least = size < least ? size : least;
    }
    return least;
}

// The least size, of an output or expected, at which the outputs of these transformed products are trusted. It is
// NaN where none is.
INLINE run_bits trusted_size(const run *products, Range windows) {
    run_bits largest = 0u;
    EACH(y, SIDE) EACH(x, SIDE) {
        largest = larger_bits(largest, magnitude_bits(products[AT(y, x)] * (1 / (GAIN(y) * GAIN(x)))));
    }
    const run peak = RUN_OF(as_float)(largest);
    const float part = (windows.most > UNEVEN * windows.least ? 3.0f : 1.0f) / MAX_PEAK;
    return peak < LARGEST_PEAK ? magnitude_bits(part * peak) : (run_bits)NAN_BITS;
}

// Stands in for ptx.h and hopper.h. The functions that are only declared here are those of emulator.c.
#define PTX_H
#define HOPPER_H

uint pack_bfloats(float low, float high) {
    uint bits[2] = {as_uint(low), as_uint(high)};
    for (int i = 0; i < 2; i++) {
        const bool nan = (bits[i] & 0x7FFFFFFF) > 0x7F800000;
        bits[i] = nan ? 0x7FFF : (bits[i] + 0x7FFF + (bits[i] >> 16 & 1)) >> 16;
    }
    return bits[1] << 16 | bits[0];
}

#ifdef ON_HOST
#undef cl_khr_fp16 // Kernels take the path that they take on NVIDIA's compiler.
// OpenCL's built-in functions, as far as the pipeline uses them.
size_t local_id(void), group_id(void), group_count(void), group_size(void);
void sync_group(void);
float from_half(ushort bits), expf(float), tanhf(float), log1pf(float), expm1f(float), erff(float);
float exp2f(float), fmaxf(float, float), fmodf(float, float);
ushort to_half(float value);
#define get_local_id(axis) local_id()
#define get_group_id(axis) group_id()
#define get_num_groups(axis) group_count()
#define get_global_id(axis) (group_id() * group_size() + local_id())
#define prefetch(at, count) (void)0
#define barrier(flags) sync_group()
#define SAME_TYPE(a, b) _Static_assert(__builtin_types_compatible_p(__typeof__(+(a)), __typeof__(+(b))), "ambiguous")
#define min(a, b) ({ SAME_TYPE(a, b); (a) < (b) ? (a) : (b); })
#define clamp(x, low, high) ((x) < (low) ? (low) : min(x, high))
#define mul_hi(a, b) ((uint)((ulong)(a) * (b) >> 32))
#define upsample(high, low) ((ulong)(high) << 32 | (low))
#define exp expf
#define exp2 exp2f
#define fmax fmaxf
#define tanh tanhf
#define OVERLOADED static __attribute__((overloadable))
OVERLOADED float log1p(float x) { return log1pf(x); }
OVERLOADED float2 log1p(float2 x) { return (float2)(log1pf(x.x), log1pf(x.y)); }
OVERLOADED float2 fmod(float2 a, float2 b) { return (float2)(fmodf(a.x, b.x), fmodf(a.y, b.y)); }
#define expm1 expm1f
#define erf erff
#define fabs __builtin_fabsf
#define sqrt __builtin_sqrtf
#define isnan __builtin_isnan
#define isfinite __builtin_isfinite
#define vload4(i, p) (float4)((p)[4 * (i)], (p)[4 * (i) + 1], (p)[4 * (i) + 2], (p)[4 * (i) + 3])
#define vload_half(i, p) from_half(((const ushort *)(p))[i])
#define vstore_half_rte(value, i, p) (((ushort *)(p))[i] = to_half(value))
#define vload_half2(i, p) (float2)(vload_half(2 * (i), p), vload_half(2 * (i) + 1, p))
#define vstore_half2(two, i, p) for (int j = 0; j < 2; j++) vstore_half_rte((two)[j], 2 * (i) + j, p)
#define vload_half4(i, p) (float4)(vload_half(0, p), vload_half(1, p), vload_half(2, p), vload_half(3, p))
#define convert_float4(v) __builtin_convertvector(v, float4)
#define convert_int4(v) __builtin_convertvector(v, int4)
#define convert_uint4(v) __builtin_convertvector(v, uint4)
#define vstore4(four, i, p) for (int j = 0; j < 4; j++) (p)[4 * (i) + j] = (four)[j]
#define vstore_half4_rte(four, i, p) for (int j = 0; j < 4; j++) vstore_half_rte((four)[j], 4 * (i) + j, p)

typedef global const uchar *address;
uint shared_at(local void *memory, uint nbytes);
#define shared_address(memory) shared_at(memory, sizeof(memory))
#define pack_halves(low, high) (BFLOATS ? pack_bfloats(low, high) : (uint)to_half(high) << 16 | to_half(low))
#if INTEGER
#define BFLOATS 0
#define FACTORS (LHS_SIGNED ? RHS_SIGNED ? "s8.s8" : "s8.u8" : RHS_SIGNED ? "u8.s8" : "u8.u8")
#elif BFLOAT
#define BFLOATS 1
#define FACTORS ".f32.bf16.bf16"
#else
#define BFLOATS 0
#define FACTORS ".f32.f16.f16"
#endif
#define describe_panels(address, leading) ((ulong)1 << 62 | (ulong)(1024 / 16) << 32 | (leading) / 16 << 16 | (address) / 16)
#define describe_short_lines(address, apart) ((ulong)2 << 62 | (ulong)((apart) / 16) << 32 | (address) / 16)

void sync_warp(void), await_chunks(void), await_boxes(int pending), commit_products(void), await_products(int pending);
uint from_lane(uint value, uint lane);
bool is_elected(void);
void init_barrier(uint barrier, uint count), arrive(uint barrier), arrive_expecting(uint barrier, uint nbytes);
void arrive_after_chunks(uint barrier), await_phase(uint barrier, uint parity);
void copy_chunk(uint to, address from, int size, int present);
void load_bytes(uint to, address from, uint nbytes, uint barrier);
void write_map(address map, int row_units, int rows, long stride, int box_rows), acquire_map(address map);
void load_box(uint to, address map, address matrix, int unit, int row, uint barrier);
void store_box(uint from, address map, address matrix, int unit, int row);
void read_shared(uint *to, uint from, int size), write_shared(uint to, const uint *from, int size);
void store_matrices(uint row, const uint *from), read_from_l2(uint *to, global const uint4 *from);
uint count_around(global uint *counter, uint last);
void multiply_shared(int n, constant char *types, void *d, bool add, ulong a, ulong b, bool a_across, bool b_across);
void multiply_registers(int n, constant char *types, void *d, bool add, const uint *a, ulong b, bool b_across);
void multiply_in_warp(constant char *types, float *d, const uint *a, const uint *b);

#define mma_16x8x16(...) multiply_in_warp(FACTORS, __VA_ARGS__)
#define SCALED_HALF(levels, zero, scale) (from_half(to_half(from_half(levels) - from_half(zero))) * from_half(scale))
#define SCALE_HALVES(to, levels, zero, scale) \
    to = pack_halves(SCALED_HALF(levels, zero, scale), SCALED_HALF(levels >> 16, zero >> 16, scale))
#define MAP_BYTES 128
#define compute_unit group_id
#define prefetch_to_l2(at) (void)*(volatile global const uchar *)(at)
#define prefetch_map(map) (void)0
#define SYNC_WARP sync_warp
#define AWAIT_CHUNKS await_chunks
#define AWAIT_BOXES await_boxes
#define COMMIT_WGMMA commit_products
#define AWAIT_WGMMA await_products
#define MULTIPLY_SHARED multiply_shared
#define MULTIPLY_REGISTERS multiply_registers
#define PUBLISH_TO_WGMMA() (void)0
#define BEGIN_WGMMA()
#define PIN(value)
#define PIN_WORD(value)

#ifdef LOADERS
#define LOADING_ITEMS (128 * LOADERS)
#else
#define LOADING_ITEMS 128
#endif
// A warpgroup that asks for more registers than the others have given up waits for ever.
#define DECLARE_REGISTERS(count) _Static_assert(count % 8 == 0 && count * THREADS <= 65536, "too many registers")
#define SHRINK_REGISTERS(count) _Static_assert(count % 8 == 0 && 24 <= count && count <= REGISTERS, "cannot shrink")
#define GROW_REGISTERS(count) \
    _Static_assert(count % 8 == 0 && REGISTERS <= count && count <= 256 && \
                   count * (THREADS - LOADING_ITEMS) + LOADER_REGISTERS * LOADING_ITEMS <= REGISTERS * THREADS, "cannot grow")
#endif

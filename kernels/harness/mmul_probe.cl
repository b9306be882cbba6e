// Each work-item writes 1 where `arm_matrix_multiply` gave what gemm/matmul_mmul.cl expects, for each type it uses.
// No two work-items have the same operands. The floats need 12 and 7 bits, and every sum of them is exact in float32.
#pragma OPENCL EXTENSION cl_arm_matrix_multiply : enable

static float wide(int id) { return 2049 + id * id % 1021 * 2; }
static float narrow(int id) { return id * 37 % 127 - 63; }
static uint word(int id) { return (id + 1) * 0x9E3779B1u; }
static int total(int4 four) { return four.x + four.y + four.z + four.w; }

kernel void mmul_probe(global int *passed) {
    const int id = get_global_id(0), row = id / 4 * 4, column = id / 16 * 16 + id % 4;
    float wide_left = id, wide_right = id;
    int with_sign = -id;
    uint without_sign = -id;  // so that the sum wraps around
    for (int step = 0; step < 4; step++) {
        const int left = row + step, right = column + 4 * step;
        wide_left += wide(left) * narrow(right);
        wide_right += narrow(left) * wide(right);
        with_sign += total(convert_int4(as_char4(word(left))) * convert_int4(as_char4(~word(right))));
        without_sign += total(convert_int4(as_uchar4(word(left))) * convert_int4(as_uchar4(~word(right))));
    }
    int agrees = arm_matrix_multiply(wide(id), narrow(id), (float)id) == wide_left;
    agrees &= arm_matrix_multiply(narrow(id), wide(id), (float)id) == wide_right;
    agrees &= arm_matrix_multiply(as_char4(word(id)), as_char4(~word(id)), -id) == with_sign;
    agrees &= arm_matrix_multiply(as_uchar4(word(id)), as_uchar4(~word(id)), (uint)-id) == without_sign;
    passed[id] = agrees;
}

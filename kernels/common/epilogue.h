// From an accumulator to a stored value: bias, scale, activation and quantization. Every operator ends here.
//
// -DFUNCTION     the activation: one of the activate_ functions below
// -DBIAS         1 with a bias for each channel, of the element type or, where that is quantized, int
// -DPER_CHANNEL  1 with a float for each channel that multiplies `scale`
// -DREAL_BIAS    1 where the bias of a quantized product is a float, which is added after the scale
// -DSUMS_OUT, -DREALS_OUT   1 where that product's result is its int sum with the bias, or its float value
// -DALPHA        1 with a float that multiplies the sum, for floats
#include "common/types.h"

// A rational fit, within 4e-7. The built-in has branches, and on a CPU it is a call for each element.
INLINE float rational_erf(float x) {
    const float s = x * x;
    const float p = 1.1283791f + s * (0.18966676f + s * (0.052668076f + s * (3.7383444e-3f + s * (2.8506227e-4f +
                    s * 2.0664745e-6f))));
    const float q = 1.0f + s * (0.50142056f + s * (0.113818936f + s * (0.014914273f + s * (1.157376e-3f +
                    s * 3.8270042e-5f))));
    const float near = x * p / q;
    return x > 3.9f ? 1.0f : x < -3.9f ? -1.0f : near;
}

#if INLINE_PTX
// The normal distribution's tail is 2 to the power of a polynomial that falls for ever. That takes half the instructions,
// and GELU is within 4e-7.
INLINE float normal_below(float x) {
    const float t = fabs(x);
    const float power = -1.0f + t * (-1.1511476f + t * (-0.45886028f + t * (-0.05341134f + t * (8.16759e-3f +
                        t * (-8.306421e-4f + t * (4.8378122e-5f + t * -1.2e-6f))))));
    float tail;
    __asm__("ex2.approx.ftz.f32 %0, %1;" : "=f"(tail) : "f"(power));
    return x < 0.0f ? tail : 1.0f - tail;
}
#define GELU(x) (x * normal_below(x))
#else
#define GELU(x) (0.5f * x * (1.0f + rational_erf(x * M_SQRT1_2_F)))
#endif

// Comparisons stand in for min and max, which would turn NaN into a number.
#define ACTIVATION(name, value) INLINE float activate_##name(float x, float a, float b) { return value; }
ACTIVATION(identity, x)
ACTIVATION(linear, a * x + b)
ACTIVATION(relu, x < 0.0f ? 0.0f : x)
ACTIVATION(lu_bounded_relu, (x < b ? b : x) > a ? a : (x < b ? b : x))
ACTIVATION(bounded_relu, activate_lu_bounded_relu(x, a, 0.0f))
ACTIVATION(leaky_relu, x > 0.0f ? x : a * x)
ACTIVATION(logistic, 1.0f / (1.0f + exp(-x)))
ACTIVATION(tanh, a * tanh(b * x))
ACTIVATION(hard_swish, x * (activate_bounded_relu(x + 3.0f, 6.0f, 0.0f) * (1.0f / 6.0f)))
ACTIVATION(soft_relu, (x > 0.0f ? x : 0.0f) + log1p(exp(-fabs(x))))
ACTIVATION(elu, x >= 0.0f ? x : a * expm1(x))
ACTIVATION(swish, x / (1.0f + exp(-a * x)))
ACTIVATION(gelu, GELU(x))
ACTIVATION(gelu_tanh, x / (1.0f + exp(x * (-1.5957691f - 0.071354816f * x * x))))
ACTIVATION(hard_sigmoid, activate_lu_bounded_relu(a * x + b, 1.0f, 0.0f))
ACTIVATION(abs, fabs(x))
ACTIVATION(square, x * x)
ACTIVATION(sqrt, sqrt(x))

typedef struct {
    bytes bias;
    float a, b;
#if INTEGER
    global const float *channel_scales;
    float scale, out_steps;  // the real value of one unit of the sum, and the output's steps in a real unit
    int lhs_zero, rhs_zero, out_zero;
    uint rhs_flip;  // 0x80 in every byte where rhs differs from lhs in signedness; rhs_zero is in the type of lhs
#else
    float alpha, unused;
#endif
} Epilogue;

#ifndef REAL_BIAS
#define REAL_BIAS 0
#endif

#if INTEGER
#define EPILOGUE_ARGS \
    bytes restrict bias, long bias_offset, float act_a, float act_b, global const float *channel_scales, float scale, \
    float out_steps, int lhs_zero, int rhs_zero, int out_zero, uint rhs_flip
#define EPILOGUE \
    {bias + bias_offset, act_a, act_b, channel_scales, scale, out_steps, lhs_zero, rhs_zero, out_zero, rhs_flip}
#define LHS_ZERO(e) ((e).lhs_zero)

#include "common/quantize.h"

INLINE result finish(Epilogue e, int total, long channel) {
    const int bias = BIAS && !REAL_BIAS ? ((global const int *)e.bias)[channel] : 0, both = (uint)total + bias;
    const bool wrapped = ((total ^ both) & (bias ^ both)) < 0;
#if SUMS_OUT
    return wrapped ? (total < 0 ? INT_MIN : INT_MAX) : both;
#else
    const float units = wrapped ? (float)total + (float)bias : both;
    const float scaled = units * (PER_CHANNEL ? e.scale * e.channel_scales[channel] : e.scale);
    const float y = FUNCTION(REAL_BIAS ? scaled + ((global const float *)e.bias)[channel] : scaled, e.a, e.b);
#if REALS_OUT
    return y;
#else
    return quantize(y * e.out_steps, e.out_zero);
#endif
#endif
}
#else
#if ALPHA
#define EPILOGUE_ARGS bytes restrict bias, long bias_offset, float act_a, float act_b, float alpha
#define EPILOGUE {bias + bias_offset, act_a, act_b, alpha, 0}
#else
#define EPILOGUE_ARGS bytes restrict bias, long bias_offset, float act_a, float act_b
#define EPILOGUE {bias + bias_offset, act_a, act_b, 1.0f, 0}
#endif
#define LHS_ZERO(e) 0

// For a sum that alpha has already scaled.
INLINE result finish(Epilogue e, float total, int channel) {
#if BIAS
    total += load_one(e.bias + (long)channel * SIZE);
#endif
    return FUNCTION(total, e.a, e.b);
}
#endif

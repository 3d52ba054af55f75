/* What a kernel sees of the runtime: its operands, its parameters and fixed-point arithmetic.
 *
 * The arithmetic assumes two's complement and that >> of a negative number keeps the sign.
 */
#ifndef MICRO_ENGINE_KERNEL_H
#define MICRO_ENGINE_KERNEL_H

#include "micro_engine.h"

#if __STDC_HOSTED__
#include <string.h>
#endif

#ifdef __cplusplus
extern "C" {
#endif

#if !__STDC_HOSTED__ /* no <string.h>, but every compiler's own code needs these three */
void *memcpy(void *to, const void *from, size_t bytes);
void *memmove(void *to, const void *from, size_t bytes);
void *memset(void *to, int value, size_t bytes);
#endif

/* Where a tensor is kept: whole, or in a ring buffer of `bytes` bytes. */
typedef struct me_span {
    uint8_t *data;
    uint32_t bytes;
    uint32_t start; /* where the tensor begins in the ring: 0, unless that is a sliding state */
} me_span;

#define ME_CALL_INPUTS_ 4u /* the inputs that the runtime looks up before a call */

/* One call of a kernel: it is to compute rows [first_row, first_row + rows) of its work. */
typedef struct me_call {
    const void *parameters;
    void *scratch; /* 8-byte aligned; kept between a step's calls, unless the kernel opts out */
    int32_t first_row;
    int32_t rows;

    /* Private. */
    const me_engine *engine;
    const struct me_op_context *op;
    me_span output_, inputs_[ME_CALL_INPUTS_];
} me_call;

/* An entry of a model's kernel table. */
typedef struct me_kernel {
    uint32_t signature[2];
    me_status (*run)(const me_call *call);
} me_kernel;

/* Private: they look up the operands that a call does not hold. */
me_span me_find_input_(const me_call *call, uint32_t index);
me_span me_find_output_(const me_call *call, uint32_t index);

static inline me_span me_input_span(const me_call *call, uint32_t index) {
    return index < ME_CALL_INPUTS_ ? call->inputs_[index] : me_find_input_(call, index);
}

static inline me_span me_output_span(const me_call *call, uint32_t index) {
    return index == 0 ? call->output_ : me_find_output_(call, index);
}

/* The address of the tensor's byte `offset`. No row straddles the end of a ring. */
static inline void *me_at(me_span span, int32_t offset) {
    const uint32_t at = span.start + (uint32_t)offset;
    return span.data + (at < span.bytes ? at : at % span.bytes);
}

/* Operands that are kept whole. They are aligned for their type, and to at least 4 bytes. */
static inline const void *me_input(const me_call *call, uint32_t index) {
    return me_input_span(call, index).data;
}

static inline void *me_output(const me_call *call, uint32_t index) {
    return me_output_span(call, index).data;
}

/* The call's first row in an operand whose rows take `row_bytes` each. */
static inline const void *me_input_rows(const me_call *call, uint32_t index, int32_t row_bytes) {
    return me_at(me_input_span(call, index), call->first_row * row_bytes);
}

static inline void *me_output_rows(const me_call *call, uint32_t index, int32_t row_bytes) {
    return me_at(me_output_span(call, index), call->first_row * row_bytes);
}

static inline int32_t me_min(int32_t a, int32_t b) { return a < b ? a : b; }
static inline int32_t me_max(int32_t a, int32_t b) { return a > b ? a : b; }

static inline int32_t me_clamp(int32_t value, int32_t low, int32_t high) {
    return me_min(me_max(value, low), high);
}

/* a + b modulo 2^32, which is what TFLite Micro's accumulators do when they overflow. */
static inline int32_t me_wrapping_add(int32_t a, int32_t b) {
    return (int32_t)((uint32_t)a + (uint32_t)b);
}

/* a * b / 2^31, with halves rounded up. Not for a = b = INT32_MIN. */
static inline int32_t me_multiply_q31(int32_t a, int32_t b) {
    return (int32_t)(((int64_t)a * b + 0x40000000) >> 31);
}

/* value / 2^shift, with halves rounded away from zero, for a shift of 0 to 31. */
static inline int32_t me_rounding_shift(int32_t value, int32_t shift) {
    const int32_t mask = (int32_t)((UINT32_C(1) << shift) - 1u);
    return (value >> shift) + ((value & mask) > (mask >> 1) + (value < 0));
}

/* value * multiplier * 2^(shift - 31), rounded twice as TFLite Micro does. */
static inline int32_t me_rescale(int32_t value, int32_t multiplier, int32_t shift) {
    if (shift > 0) return me_multiply_q31((int32_t)((uint32_t)value << shift), multiplier);
    return me_rounding_shift(me_multiply_q31(value, multiplier), -shift);
}

#ifdef __cplusplus
}
#endif

#endif

/* Conversion between real values and quantised tensors, for a model's inputs and outputs. */
#include "micro_engine.h"

static me_status check(const me_tensor_info *info, const void *from, const void *to) {
    if (info == NULL || from == NULL || to == NULL) return ME_ERROR_NULL_ARGUMENT;
    const bool integer =
        info->type == ME_TYPE_INT8 || info->type == ME_TYPE_UINT8 || info->type == ME_TYPE_INT16;
    const bool in_range = info->zero_point >= INT16_MIN && info->zero_point <= INT16_MAX;
    return integer && in_range && info->scale > 0.0f ? ME_OK : ME_ERROR_TYPE;
}

/* Saturates before converting, since a float beyond int32_t has no defined conversion. */
static int32_t quantize(const me_tensor_info *info, float real, int32_t low, int32_t high) {
    const float steps = real / info->scale;
    if (steps >= (float)(high - info->zero_point)) return high;
    if (steps > (float)(low - info->zero_point)) {
        const int32_t whole = (int32_t)steps;
        const float rest = steps - (float)whole;
        return info->zero_point + whole + (rest >= 0.5f) - (rest <= -0.5f);
    }
    return steps <= 0.0f ? low : info->zero_point; /* NaN fails every comparison */
}

me_status me_quantize(const me_tensor_info *info, const float *real, void *stored, size_t count) {
    const me_status status = check(info, real, stored);
    for (size_t i = 0; status == ME_OK && i < count; i++) {
        if (info->type == ME_TYPE_INT8) {
            ((int8_t *)stored)[i] = (int8_t)quantize(info, real[i], INT8_MIN, INT8_MAX);
        } else if (info->type == ME_TYPE_UINT8) {
            ((uint8_t *)stored)[i] = (uint8_t)quantize(info, real[i], 0, UINT8_MAX);
        } else {
            ((int16_t *)stored)[i] = (int16_t)quantize(info, real[i], INT16_MIN, INT16_MAX);
        }
    }
    return status;
}

me_status me_dequantize(const me_tensor_info *info, const void *stored, float *real, size_t count) {
    const me_status status = check(info, stored, real);
    for (size_t i = 0; status == ME_OK && i < count; i++) {
        const int32_t value = info->type == ME_TYPE_INT8    ? ((const int8_t *)stored)[i]
                              : info->type == ME_TYPE_UINT8 ? ((const uint8_t *)stored)[i]
                                                            : ((const int16_t *)stored)[i];
        real[i] = info->scale * (float)(value - info->zero_point);
    }
    return status;
}

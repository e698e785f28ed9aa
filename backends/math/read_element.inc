/* A part of scalar.h, for each compute type. Undefines `real` and F. */

INLINE real F(read_element)(tpn_dtype dtype, const void *data, int64_t at) {
    switch (dtype) {
    case TPN_F32: return (real)((const float *)data)[at];
    case TPN_F64: return (real)((const double *)data)[at];
    case TPN_F16: return (real)widen_f16(((const uint16_t *)data)[at]);
    case TPN_BF16: return (real)widen_bf16(((const uint16_t *)data)[at]);
    case TPN_I64: return (real)((const int64_t *)data)[at];
    case TPN_I32: return (real)((const int32_t *)data)[at];
    case TPN_U8: return (real)((const uint8_t *)data)[at];
    default: return (real)(((const uint8_t *)data)[at] ? 1 : 0);
    }
}

#undef real
#undef F

// For each Type: the C type in which formulas see it, and the way from and to a register's bits.
#pragma once

#include "division.h"
#include "floats.h"
#include "integers.h"

#define VALUE_TYPE(name, Bits, Value, decoded, encoded)                                            \
    typedef Bits name##_Bits;                                                                      \
    typedef Value name##_Value;                                                                    \
    INLINE Value name##_decode(Bits bits) {                                                        \
        return decoded;                                                                            \
    }                                                                                              \
    INLINE Bits name##_encode(Value value) {                                                       \
        return encoded;                                                                            \
    }
#define INTEGER_TYPE(name, Bits, Value) VALUE_TYPE(name, Bits, Value, bits, value)
INTEGER_TYPE(NONE, uint32_t, uint32_t)
INTEGER_TYPE(U16, uint16_t, uint16_t)
INTEGER_TYPE(I16, uint16_t, int16_t)
INTEGER_TYPE(U32, uint32_t, uint32_t)
INTEGER_TYPE(I32, uint32_t, int32_t)
INTEGER_TYPE(U64, uint64_t, uint64_t)
INTEGER_TYPE(I64, uint64_t, int64_t)
INTEGER_TYPE(U16X2, uint32_t, uint32_t)
INTEGER_TYPE(F16X2, uint32_t, uint32_t)
INTEGER_TYPE(BF16X2, uint32_t, uint32_t)
INTEGER_TYPE(MASK, uint32_t, uint32_t)
INTEGER_TYPE(SIMM, uint32_t, int32_t)
INTEGER_TYPE(UIMM, uint32_t, uint32_t)
VALUE_TYPE(F16, uint16_t, float, from_half(bits), to_half(value))
VALUE_TYPE(BF16, uint16_t, float, from_bfloat(bits), to_bfloat(value))
VALUE_TYPE(F32, uint32_t, float, as_float(bits), float_bits(value))
VALUE_TYPE(MIX, uint32_t, float, as_float(bits), float_bits(value))
VALUE_TYPE(BMIX, uint32_t, float, as_float(bits), float_bits(value))
VALUE_TYPE(K32, uint32_t, float, as_float(bits), float_bits(value))
VALUE_TYPE(F64, uint64_t, double, as_double(bits), double_bits(value))
#undef INTEGER_TYPE
#undef VALUE_TYPE

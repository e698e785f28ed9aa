/* COMMAND_ATTENTION and its gradient. */
#include "backends/attention.h"
#include "backends/cpu/gemm.h"

#define real float
#define F(name) name##_f32
#define FUSED fused_f32
#include "backends/math/attention_serial.inc"

#define real double
#define F(name) name##_f64
#define FUSED fma
#include "backends/math/attention_serial.inc"

static void attend_serially(device *d, const command *c) {
    (void)d;
    attention_problem p;
    attention_head h;
    unpack_attention(&p, c);
    for (int64_t head = 0; head < p.heads; head++) {
        find_head(&h, &p, head);
        if (c->kind == COMMAND_ATTENTION)
            (c->compute == TPN_F32 ? serial_attention_f32 : serial_attention_f64)(&h);
        else
            (c->compute == TPN_F32 ? serial_attention_gradient_f32 : serial_attention_gradient_f64)(&h);
    }
}

const cpu_kernel tpn_cpu_attention = {COMMAND_ATTENTION, attend_serially, NULL};
const cpu_kernel tpn_cpu_attention_gradient = {COMMAND_ATTENTION_GRADIENT, attend_serially, NULL};

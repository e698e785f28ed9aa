/* Lesson 2: broadcasting, and why backward sums. */
#include <tapeline.h>

#include "examples/support/fail.h"

int main(void) {
    tpn_context *ctx = tpn_open(NULL);

    const float two_baskets[] = {1, 0, 2, 4, 1, 3}, three_prices[] = {5, 20, 10};
    tpn_tensor amounts = tpn_name(tpn_from(ctx, TPN_F32, TPN_SHAPE(2, 3), two_baskets), "amounts");
    tpn_tensor prices = tpn_name(tpn_variable(tpn_from(ctx, TPN_F32, TPN_SHAPE(3), three_prices)), "prices");
    tpn_tensor costs = tpn_name(tpn_mul(amounts, prices), "costs");
    tpn_tensor total = tpn_name(tpn_sum(costs, TPN_ALL), "total");
    tpn_trace_backward(total, stdout);
    puts("");

    tpn_tensor copies = tpn_name(tpn_expand(prices, TPN_SHAPE(2, 3)), "copies");
    total = tpn_name(tpn_sum(tpn_mul(amounts, copies), TPN_ALL), "total");
    tpn_print_tape(total, stdout, &(tpn_tape_options){.gradients = true});
    puts("");
    fail_on_error(ctx);

    tpn_backward(costs);
    puts(tpn_error_message(ctx));

    tpn_close(ctx);
    return 0;
}

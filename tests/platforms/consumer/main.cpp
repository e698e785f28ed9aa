/* A C++11 program that uses each of the header's macros, with sizes of several integer types. */
extern "C" { // needless, but a common habit
#include <tapeline.h>
}

#include <cstdlib>
#include <vector>

struct particle {
    float position[2];
    int age;
};

int main() {
    std::vector<particle> particles = {{{3, 4}, 0}, {{5, 12}, 0}};
    tpn_config config = {};
    config.reproducible = true;
    tpn_context *ctx = tpn_open(&config);

    const unsigned char last = 1;
    tpn_tensor x =
        tpn_variable(tpn_wrap_strided(ctx, TPN_F32, TPN_SHAPE(particles.size(), 2),
                                      TPN_STRIDES(sizeof(particle), sizeof(float)), particles[0].position));
    tpn_tensor lengths = tpn_sum(tpn_norm(x, 2, TPN_KEEP(last)), TPN_AXES(-1));
    tpn_tensor total = tpn_linear(lengths, tpn_ones(ctx, TPN_F32, TPN_SHAPE(1U, 2LL)), TPN_NONE);
    total = tpn_reshape(tpn_max(tpn_slice(total, 0, 0, TPN_END, 1), TPN_KEEP_ALL), TPN_SCALAR);
    tpn_backward(total);

    double pair[] = {1, 2};
    tpn_tensor typed = TPN_FROM(ctx, TPN_SHAPE(2), pair);
    TPN_WRITE(TPN_WRAP(ctx, TPN_SHAPE(2), pair), std::vector<double>(2, 0).data(), 2);
    if (TPN_READ(typed, pair, 2) != TPN_OK || pair[1] != 2) return EXIT_FAILURE;

    double length = tpn_item(total), least_slope = tpn_item(tpn_min(tpn_grad(x), TPN_ALL));
    printf("Tapeline %s from C++: %g and %g %s\n", TPN_VERSION, length, least_slope, tpn_error_message(ctx));
    tpn_close(ctx);
    return length == 18 && least_slope > 0.38461 && least_slope < 0.38462 ? EXIT_SUCCESS : EXIT_FAILURE;
}

/* Expectations. A failure names the line that called, the element, and both numbers. */
#include "tests/harness.h"

typedef struct {
    char text[TPN_MAX_RANK * 24];
} shape_text;

static shape_text text_of(tpn_shape shape) {
    shape_text out = {""};
    for (int axis = 0; axis < shape.rank; axis++) {
        size_t used = strlen(out.text);
        (void)snprintf(out.text + used, sizeof out.text - used, "%s%lld", axis ? "," : "",
                       (long long)shape.dim[axis]);
    }
    return out;
}

bool is_close(double got, double want, double relative, double absolute) {
    if (isnan(want)) return isnan(got);
    if (isinf(want) || isinf(got)) return got == want;
    return fabs(got - want) <= relative * fabs(want) + absolute;
}

void expect_string_(test_site site, const char *text, const char *want) {
    if (strcmp(text, want) != 0) fail_at_(site, "\"%s\", expected \"%s\"", text, want);
}

void expect_ok_(test_site site, tpn_context *context) {
    if (tpn_sync(context) != TPN_OK) fail_at_(site, "unexpected error \"%s\"", tpn_error_message(context));
}

void expect_error_(test_site site, tpn_context *context, tpn_status status, const char *const *words) {
    tpn_status got = tpn_sync(context);
    const char *message = tpn_error_message(context);
    if (got != status) fail_at_(site, "status %d \"%s\", expected status %d", (int)got, message, (int)status);
    for (; *words; words++)
        if (!strstr(message, *words)) fail_at_(site, "\"%s\" does not say \"%s\"", message, *words);
    tpn_clear_error(context);
}

static void expect_live(test_site site, tpn_tensor t) {
    if (t.ctx && tpn_error(t.ctx) != TPN_OK) expect_ok_(site, t.ctx);
    if (!tpn_valid(t)) fail_at_(site, "not a live tensor");
}

void expect_shape_(test_site site, tpn_tensor t, tpn_shape want) {
    expect_live(site, t);
    shape_text got = text_of(tpn_shape_of(t)), wanted = text_of(want);
    if (strcmp(got.text, wanted.text) != 0)
        fail_at_(site, "shape [%s], expected [%s]", got.text, wanted.text);
}

void expect_array_(test_site site, tpn_tensor t, const double *want, double relative, double absolute) {
    expect_live(site, t);
    const double *got = values_of(t);
    for (int64_t i = 0, count = tpn_numel(t); i < count; i++)
        if (!is_close(got[i], want[i], relative, absolute))
            fail_at_(site, "element %lld is %.17g, expected %.17g", (long long)i, got[i], want[i]);
}

void expect_list_(test_site site, tpn_tensor t, double relative, int64_t count, const double *want) {
    expect_live(site, t);
    if (tpn_numel(t) != count)
        fail_at_(site, "%lld elements, expected %lld", (long long)tpn_numel(t), (long long)count);
    expect_array_(site, t, want, relative, 0);
}

void expect_close_(test_site site, tpn_tensor t, tpn_tensor want, double relative, double absolute) {
    expect_live(site, want);
    expect_shape_(site, t, tpn_shape_of(want));
    expect_array_(site, t, values_of(want), relative, absolute);
}

void expect_same_bits_(test_site site, tpn_tensor t, tpn_tensor want) {
    expect_live(site, want);
    expect_shape_(site, t, tpn_shape_of(want));
    tpn_dtype dtype = tpn_dtype_of(want);
    if (tpn_dtype_of(t) != dtype)
        fail_at_(site, "%s, expected %s", tpn_dtype_name(tpn_dtype_of(t)), tpn_dtype_name(dtype));

    size_t size = tpn_dtype_size(dtype), count = (size_t)tpn_numel(t);
    char *a = scratch((int64_t)count, size), *b = scratch((int64_t)count, size);
    if (tpn_read(t, a, count * size) != TPN_OK) expect_ok_(site, t.ctx);
    if (tpn_read(want, b, count * size) != TPN_OK) expect_ok_(site, want.ctx);
    if (memcmp(a, b, count * size) == 0) return;

    const double *got = values_of(t), *wanted = values_of(want);
    for (size_t i = 0; i < count; i++)
        if (memcmp(a + i * size, b + i * size, size) != 0 && !(isnan(got[i]) && isnan(wanted[i])))
            fail_at_(site, "element %zu is %.9g (%a), expected %.9g (%a)", i, got[i], got[i], wanted[i],
                     wanted[i]);
}

#include "reports.h"

static tpn_tensor output_from(const tpn_tensor *inputs, void *e) {
    return tpn_cast(compute(e, inputs), TPN_F64);
}

void report_gradcheck(json *j, evaluation *e) {
    static const char *const kinds[] = {
        [TPN_AT_SMOOTH] = "smooth",         [TPN_AT_KINK] = "kink",
        [TPN_AT_INFINITY] = "infinity",     [TPN_AT_NAN] = "nan",
        [TPN_AT_UNRESOLVED] = "unresolved", [TPN_AT_INFINITE_SLOPE] = "steep"};
    const program *p = e->program;
    json_open(j, "checks", '[');
    for (int order = 1, passed = true; order <= 2 && passed; order++) {
        tpn_gradcheck_report report = tpn_gradcheck(output_from, e, p->input_count, e->inputs,
                                                    &(tpn_gradcheck_options){.order = order});
        bool names_input = report.input >= 0 && report.input < p->input_count;
        json_open(j, NULL, '{');
        json_bool(j, "passed", report.passed);
        json_text(j, "kind", kinds[report.kind]);
        json_text(j, "message", report.message);
        json_number(j, "input", names_input ? report.input : -1);
        json_number(j, "element", (double)report.element);
        json_close(j, '}');
        passed = report.passed;
    }
    json_close(j, ']');
}

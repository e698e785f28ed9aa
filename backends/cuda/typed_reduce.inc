/* The part of reduce.cu for one compute type. Undefines `real`, F and REDUCTIONS. */

/* combiners.inc, under names that a template can use. */
template <> struct combining<real> {
    using type = real;
    DEVICE real identity(combiner kind) { return F(identity)(kind); }
    DEVICE real second_identity(combiner kind) { return F(second_identity)(kind); }
    DEVICE bool counts(combiner kind, real x, real winner) {
        return finds_index(kind) ? F(is_winner)(x, winner) : F(ties_winner)(x, winner);
    }
    template <typename... T> DEVICE real value(T... x) { return F(combine)(x...); }
    template <typename... T> DEVICE real second(T... x) { return F(combine_second)(x...); }
};

static void F(reduce)(device *d, const command *c) {
    switch (c->code) { REDUCTIONS(REDUCE_CASE) }
}

#undef real
#undef F
#undef REDUCTIONS

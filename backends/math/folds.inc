/* How a reduction takes in one more term. Compiled for float, double and int64, as `real`, whose ends are
 * LOWEST and HIGHEST. `kind` is a constant wherever speed matters. */

INLINE real F(fold_identity)(fold_kind kind) {
    return kind == FOLD_SUM ? 0 : fold_seeks_max(kind) ? LOWEST : HIGHEST;
}

INLINE real F(tally_identity)(fold_kind kind) { return fold_finds_first(kind) ? HIGHEST : 0; }

INLINE real F(fold_value)(fold_kind kind, real value, real term) {
    if (kind == FOLD_SUM) return PLUS(value, term);
    return fold_seeks_max(kind) ? F(greatest)(value, term) : F(least)(value, term);
}

/* A contender's tally if it is a winner, else the identity. -0 and +0 tie, but only one of them is first. */
INLINE real F(tally_if_winner)(fold_kind kind, real contender, real tally, real winner) {
    real lost = F(tally_identity)(kind);
    real kept = fold_finds_first(kind) ? (IDENTICAL(contender, winner) ? tally : lost)
                                       : (contender == winner ? tally : lost);
    return IS_NAN(contender) ? tally : kept;
}

/* The tally that goes with fold_value(kind, value, term). */
INLINE real F(fold_tally)(fold_kind kind, real value, real tally, real term, real term_tally) {
    real winner = F(fold_value)(kind, value, term);
    real held = F(tally_if_winner)(kind, value, tally, winner);
    real offered = F(tally_if_winner)(kind, term, term_tally, winner);
    return fold_finds_first(kind) ? (offered < held ? offered : held) : held + offered;
}

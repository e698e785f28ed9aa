/* How a reduction takes in one more term. Compiled for float, double and int64, as `real`, whose ends are
 * LOWEST and HIGHEST and whose ranks are RANK. `kind` is a constant wherever speed matters. */

INLINE real F(fold_identity)(fold_kind kind) {
    return kind == FOLD_SUM ? 0 : fold_seeks_max(kind) ? LOWEST : HIGHEST;
}

INLINE real F(tally_identity)(fold_kind kind) { return fold_finds_first(kind) ? HIGHEST : 0; }

/* Every NaN gets the winning rank, so a value that a fold holds has that one already. */
INLINE RANK F(rank_of_term)(fold_kind kind, real term) {
    RANK highest = (RANK)(~0ULL >> (65 - 8 * sizeof(RANK))),
         of_nan = fold_seeks_max(kind) ? highest : ~highest;
    RANK rank = F(rank)(term);
    return rank ^ ((rank ^ of_nan) & -(RANK)IS_NAN(term));
}

INLINE RANK F(winning_rank)(fold_kind kind, real value, real term) {
    RANK held = F(rank)(value), offered = F(rank_of_term)(kind, term);
    return fold_seeks_max(kind) ? (offered > held ? offered : held) : (offered < held ? offered : held);
}

INLINE real F(fold_value)(fold_kind kind, real value, real term) {
    return kind == FOLD_SUM ? PLUS(value, term) : F(of_rank)(F(winning_rank)(kind, value, term));
}

/* Whether a term of a fold is its winner, and whether it ties with it, as -0 and +0 do. A NaN always is. */
INLINE bool F(is_winner)(real term, real winner) { return (F(bits)(term) == F(bits)(winner)) | IS_NAN(term); }
INLINE bool F(ties_winner)(real term, real winner) { return (term == winner) | IS_NAN(term); }

/* The tally that goes with fold_value(kind, value, term). -0 and +0 tie, but only one of them is first. */
INLINE real F(fold_tally)(fold_kind kind, real value, real tally, real term, real term_tally) {
    RANK best = F(winning_rank)(kind, value, term);
    bool holds = F(rank)(value) == best, wins = F(rank_of_term)(kind, term) == best;
    if (fold_finds_first(kind)) {
        real held = F(choose)(holds, tally, HIGHEST), offered = F(choose)(wins, term_tally, HIGHEST);
        return offered < held ? offered : held;
    }
    return F(choose)(value == term, tally + term_tally,
                     F(choose)(holds, tally, 0) + F(choose)(wins, term_tally, 0));
}

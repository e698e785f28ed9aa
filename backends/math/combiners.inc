/* How a reduction takes in one more term, for float, double and int64. The type's ends are LOWEST and
 * HIGHEST, and its ordinals have the type ORDINAL. `kind` is a constant wherever speed matters. */

INLINE real F(identity)(combiner kind) {
    return kind == COMBINE_SUM ? 0 : seeks_max(kind) ? LOWEST : HIGHEST;
}

INLINE real F(second_identity)(combiner kind) { return finds_index(kind) ? HIGHEST : 0; }

/* NaN wins a max and a min, so it gets the best ordinal. A NaN that has won has that ordinal already. */
INLINE ORDINAL F(ordinal_of_term)(combiner kind, real term) {
    ORDINAL highest = (ORDINAL)(~0ULL >> (65 - 8 * sizeof(ORDINAL))),
            of_nan = seeks_max(kind) ? highest : ~highest;
    ORDINAL ordinal = F(ordinal)(term);
    return ordinal ^ ((ordinal ^ of_nan) & -(ORDINAL)IS_NAN(term));
}

INLINE ORDINAL F(winning_ordinal)(combiner kind, real value, real term) {
    ORDINAL held = F(ordinal)(value), offered = F(ordinal_of_term)(kind, term);
    return seeks_max(kind) ? (offered > held ? offered : held) : (offered < held ? offered : held);
}

INLINE real F(combine)(combiner kind, real value, real term) {
    return kind == COMBINE_SUM ? PLUS(value, term) : F(from_ordinal)(F(winning_ordinal)(kind, value, term));
}

/* Whether a term is the winner, and whether it ties with it, as -0 and +0 do. A NaN always is. */
INLINE bool F(is_winner)(real term, real winner) { return (F(bits)(term) == F(bits)(winner)) | IS_NAN(term); }
INLINE bool F(ties_winner)(real term, real winner) { return (term == winner) | IS_NAN(term); }

/* The second output that goes with combine(kind, value, term). -0 and +0 tie, but only one of them is
 * first. */
INLINE real F(combine_second)(combiner kind, real value, real second, real term, real term_second) {
    ORDINAL best = F(winning_ordinal)(kind, value, term);
    bool holds = F(ordinal)(value) == best, wins = F(ordinal_of_term)(kind, term) == best;
    if (finds_index(kind)) {
        real held = F(choose)(holds, second, HIGHEST), offered = F(choose)(wins, term_second, HIGHEST);
        return offered < held ? offered : held;
    }
    return F(choose)(value == term, second + term_second,
                     F(choose)(holds, second, 0) + F(choose)(wins, term_second, 0));
}

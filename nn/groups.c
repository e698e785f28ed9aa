/* Groups: some of a set's parameters, picked by their names. */
#include "nn/params.h"

/* One alternative, which ends at `end`. After a mismatch only the last star need take one more character. */
static bool matches_alternative(const char *name, const char *pattern, const char *end) {
    const char *after_star = NULL, *taken_to = NULL;
    while (*name) {
        if (pattern < end && *pattern == '*')
            after_star = ++pattern, taken_to = name;
        else if (pattern < end && *pattern == *name)
            pattern++, name++;
        else if (after_star)
            pattern = after_star, name = ++taken_to;
        else
            return false;
    }
    return pattern + strspn(pattern, "*") == end;
}

bool tpn_name_matches(const char *name, const char *pattern) {
    for (;;) {
        const char *end = pattern + strcspn(pattern, "|");
        if (matches_alternative(name, pattern, end)) return true;
        if (!*end) return false;
        pattern = end + 1;
    }
}

static bool name_starts_with(const char *name, const char *prefix) {
    return strncmp(name, prefix, strlen(prefix)) == 0;
}

typedef struct {
    const char *call, *refusal;
    bool (*fits)(const char *name, const char *text);
    bool inverted;
} selection;

/* A tied tensor fits if any of its names does. */
static bool is_selected(const tpn_params *params, const tensor *t, const selection *s, const char *text) {
    bool fits = s->fits(t->name, text);
    for (int i = 0; !fits && i < tpn_params_count(params->aliases); i++)
        fits = params->aliases->at[i] == t && s->fits(params->aliases->names[i], text);
    return fits != s->inverted;
}

static tpn_params *new_group(tpn_params *params, const char *text, selection s) {
    tpn_context *ctx = context_of(params);
    if (!begin_call(ctx, s.call)) return NULL;
    if (!text) return tpn_fail(ctx, TPN_ERROR_ARGUMENT, "the name is NULL");
    tpn_params *group = tpn_params_new(ctx);
    ctx->call = s.call;
    if (!group) return NULL;
    group->is_group = true;
    for (int i = 0; i < params->count + tpn_params_count(params->buffers); i++) {
        tensor *t = param_or_buffer(params, i);
        if (is_selected(params, t, &s, text))
            tpn_append_param(i < params->count ? &group : &group->buffers, t->name, t);
    }
    for (int i = 0; i < tpn_params_count(params->aliases); i++)
        if (tpn_find_param(group, params->aliases->at[i]->name) >= 0)
            tpn_append_param(&group->aliases, params->aliases->names[i], params->aliases->at[i]);
    if (group->count + tpn_params_count(group->buffers) == 0)
        tpn_fail(ctx, TPN_ERROR_ARGUMENT, "%s \"%s\"", s.refusal, text);
    return ctx->status ? NULL : group;
}

tpn_params *tpn_params_select(tpn_params *params, const char *prefix) {
    return new_group(
        params, prefix,
        (selection){"params_select", "no parameter's name starts with", name_starts_with, false});
}

tpn_params *tpn_params_matching(tpn_params *params, const char *pattern) {
    return new_group(params, pattern,
                     (selection){"params_matching", "no parameter's name matches", tpn_name_matches, false});
}

tpn_params *tpn_params_except(tpn_params *params, const char *pattern) {
    return new_group(params, pattern,
                     (selection){"params_except", "every parameter's name matches", tpn_name_matches, true});
}

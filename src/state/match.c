/* Pairing the entries of two containers, and saying how they differ when that fails. */
#include "state/state.h"

#include <inttypes.h>

static bool report_faults(SpRuntime *rt, int64_t faults) {
  if (faults > 1) sp_fail(rt, "%s (and %" PRId64 " more; see sp.diff)", rt->error.message, faults - 1);
  return faults == 0;
}

/* Counts the pairs that differ, and leaves a message about the first. A missing partner is NULL. */
static int64_t count_faults(SpRuntime *rt, const SpState *reference, const SpState *other) {
  int64_t faults = 0;
  for (int64_t i = 0; i < reference->count; i++) {
    const SpTensor *expected = reference->tensors[i], *got = other->tensors[i];
    if ((got && sp_same_shape(expected, got)) || faults++) continue;
    if (got)
      sp_check_shape(rt, got, expected->rank, expected->shape);
    else
      sp_fail(rt, "missing: expected %s, got no entry of that name", sp_shape_of(expected).text);
    sp_entry_context(rt, reference->names ? reference : other, i);
  }
  return faults;
}

static SpState *match_by_name(SpRuntime *rt, const SpState *reference, const SpState *other) {
  SpState *matched = sp_state_like(rt, reference);
  if (!matched) return NULL;
  int64_t unexpected = other->count;
  for (int64_t i = 0; i < reference->count; i++) {
    int64_t partner = sp_state_find(other, sp_entry_name(reference, i));
    if (partner < 0) continue;
    matched->tensors[i] = sp_tensor_retain(other->tensors[partner]);
    unexpected--;
  }
  int64_t faults = count_faults(rt, reference, matched);
  if (faults == 0 && unexpected > 0) {
    int64_t extra = 0;
    while (sp_state_find(reference, sp_entry_name(other, extra)) >= 0) extra++;
    sp_fail(rt, "unexpected: expected no entry of that name, got %s",
            sp_shape_of(other->tensors[extra]).text);
    sp_entry_context(rt, other, extra);
  }
  if (report_faults(rt, faults + unexpected)) return matched;
  sp_state_release(rt, matched);
  return NULL;
}

SpState *sp_state_match(SpRuntime *rt, const SpState *reference, SpState *other) {
  if (other == reference) return sp_state_retain(other);
  if (reference->names && other->names && !sp_names_equal(reference->names, other->names))
    return match_by_name(rt, reference, other);
  if (reference->count != other->count) {
    sp_fail(rt, "expected %" PRId64 " %s, got %" PRId64, reference->count,
            reference->count == 1 ? "entry" : "entries", other->count);
    return NULL;
  }
  return report_faults(rt, count_faults(rt, reference, other)) ? sp_state_retain(other) : NULL;
}

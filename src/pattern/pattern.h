/* einops' pattern language, as far as it can be checked without a shape. */
#ifndef SP_PATTERN_PATTERN_H
#define SP_PATTERN_PATTERN_H

#include "tensor/tensor.h"

/* Each axis becomes a dimension of a view, those that an ellipsis stands for included. */
#define SP_MAX_AXES SP_MAX_RANK
#define SP_MAX_PATTERN_BYTES 4096

/* Stands for "..." in a list of axes. */
#define SP_ELLIPSIS SP_MAX_AXES

#define SP_UNKNOWN_LENGTH (-1)

typedef enum {
  SP_PATTERN_REARRANGE, /* both sides have the same axes */
  SP_PATTERN_REDUCE,    /* the right side may lack some */
  SP_PATTERN_REPEAT,    /* the right side may add some */
  SP_PATTERN_SHAPE,     /* there is only a left side, where "_" is an axis without a name */
  SP_PATTERN_PACK,      /* there is only a left side, of names and one "*", which is its ellipsis */
  SP_PATTERN_KINDS,
} SpPatternKind;

typedef struct {
  int at, name_length; /* where it is first written; "_" and numbers have no name */
  int64_t length;      /* known if it is written as a number */
} SpAxis;

/* One dimension of a tensor: an axis, several in parentheses, or none for "1" and "()". */
typedef struct {
  int at;
  int first, count; /* among its side's axes */
  bool spread;      /* a bare ellipsis, which is any number of dimensions instead */
} SpGroup;

typedef struct {
  int group_count, axis_count;
  bool has_ellipsis;
  SpGroup groups[SP_MAX_RANK + 1];
  int axes[SP_MAX_AXES + 1]; /* indices into the pattern's axes, or SP_ELLIPSIS */
} SpSide;

/* Plain data with no pointers. Every `at` is an offset into its text. */
typedef struct {
  SpPatternKind kind;
  int axis_count;
  SpAxis axes[SP_MAX_AXES]; /* the left side's come first, in order */
  SpSide left, right;
  int text_length;
  char text[];
} SpPattern;

/* What is known of each axis of a pattern. */
typedef struct {
  int64_t of[SP_MAX_AXES];
} SpLengths;

/* How much memory the pattern for this text takes. */
size_t sp_pattern_size(SpString text);

/* Fills memory of that size. */
bool sp_parse_pattern(SpRuntime *rt, SpPatternKind kind, SpString text, SpPattern *pattern);

static inline SpString sp_axis_name(const SpPattern *pattern, int axis) {
  return (SpString){pattern->text + pattern->axes[axis].at, (size_t)pattern->axes[axis].name_length};
}

/* The axis of this name, or -1. */
int sp_find_axis(const SpPattern *pattern, SpString name);

/* Adds two lines to the runtime's message: the pattern, and a caret under byte `at` unless that is -1. */
void sp_point_at(SpRuntime *rt, const SpPattern *pattern, int at);

/* sp_fail, and then sp_point_at. */
#define sp_fail_at(rt, pattern, at, ...)                                                                     \
  (sp_report(rt, __VA_ARGS__), sp_point_at(rt, pattern, at), sp_false())

#endif

/* What a listing tells about a tensor's values. */
#ifndef SP_OPS_REDUCE_STATISTICS_H
#define SP_OPS_REDUCE_STATISTICS_H

#include "tensor/tensor.h"

#define SP_SURVEY_BINS 12

typedef struct {
  int64_t finite, nans, infinities;

  /* Of the finite values, if there are any. The bins divide [least, most] evenly. */
  double least, mean, most;
  int64_t bins[SP_SURVEY_BINS];
} SpSurvey;

/* For a usable tensor of a type that converts. */
bool sp_survey(SpRuntime *rt, const SpTensor *tensor, SpSurvey *survey);

#endif

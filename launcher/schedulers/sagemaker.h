// A training job of SageMaker.
#ifndef LAUNCHER_SCHEDULERS_SAGEMAKER_H_
#define LAUNCHER_SCHEDULERS_SAGEMAKER_H_

#include "common/environment.h"
#include "launcher/schedulers/copies.h"

namespace muster {

FoundCopies FindSageMakerCopies(const Environment& environment);

}  // namespace muster

#endif  // LAUNCHER_SCHEDULERS_SAGEMAKER_H_

/* Tapeline: tensors and automatic differentiation in C11. Include this header; the ones that it gathers
 * are the API reference. */
#ifndef TAPELINE_H
#define TAPELINE_H

#include "tapeline/context.h" /* devices, errors, scopes */
#include "tapeline/tensor.h"  /* making, reading and writing tensors */

#include "tapeline/ops.h" /* what can be computed and differentiated */

#include "tapeline/autograd.h"    /* gradients */
#include "tapeline/convolution.h" /* and pooling */
#include "tapeline/csv.h"         /* tables */
#include "tapeline/custom.h"      /* ops of your own */
#include "tapeline/gradcheck.h"   /* checking derivatives */
#include "tapeline/inspect.h"     /* seeing the tape */
#include "tapeline/io.h"          /* files */
#include "tapeline/layers.h"      /* what models are made of */
#include "tapeline/linalg.h"      /* solves and determinants */
#include "tapeline/neighbors.h"   /* radius search */
#include "tapeline/nn.h"          /* parameters and optimizers */
#include "tapeline/replay.h"      /* captured steps */
#include "tapeline/rotations.h"   /* and poses */
#include "tapeline/training.h"    /* clipping, averaging, batches, sampling */
#include "tapeline/weights.h"     /* compiled into the program */

#endif

/* For the functions that return a tutti_status. */
#ifndef TUTTI_STATUS_H
#define TUTTI_STATUS_H

#include "loader.h"

#define CORE(...) ((tutti_status)CALL_CORE(TUTTI_ERROR_SYSTEM, __VA_ARGS__))
#define REQUIRE(pointer) \
  if (!(pointer)) return (tutti_status)fail(TUTTI_ERROR_ARGUMENT, "tutti: %s: %s is NULL", __func__, #pointer)

#endif

/* Redpoll's C interface: federated and local training on a device. Include this header alone.
 *
 * These rules hold throughout, unless a declaration says otherwise.
 *
 * Errors. A function that can fail returns a status, and `redpoll_last_error` says why. A null pointer is an
 *   error unless it is called optional. A getter gives null or 0 for a null handle or a wrong index. No
 *   exception leaves the library.
 *
 * Ownership. A handle that comes through a last argument `out` is yours: give it to its `_free`, which also
 *   takes null. On failure `*out` is null. Handles share what they need, so free them in any order. What a
 *   getter returns is borrowed, until its owner is changed or freed. What you pass in is copied or shared
 *   before the call returns. Text is UTF-8 and ends with a zero.
 *
 * Threads. Only a runner's task starts any (see its option `threads`), and a trainer that is given them. Any
 *   thread may use a handle, but one at a time; calls that take it as `const` may overlap each other. Never
 *   free a handle that a call is using.
 *
 * Callbacks. They run on the thread that called the library, and get your `user` pointer first. What they are
 *   given is valid until they return. One that fails returns `redpoll_fail(...)`, or the status of a call
 *   that it made. `release` is optional, and is called once when `user` is needed no more, but never if the
 *   call that took it failed. Do not `longjmp` out of a callback.
 *
 * Structs. Those that start with `struct_size` may gain members at their end. Fill one with zeros, which
 *   stand for the defaults, and set `struct_size` to its `sizeof`. Those that the library lends may grow too.
 */
#pragma once

#include "redpoll/base.h"
#include "redpoll/components.h"
#include "redpoll/data.h"
#include "redpoll/model.h"
#include "redpoll/predict.h"
#include "redpoll/runner.h"
#include "redpoll/store.h"
#include "redpoll/training.h"

// An operator's orders to a job, each of which happens once however often it is sent.
#pragma once

#include "services/server/api/route.h"

namespace redpoll::admin {

/// Takes the job's lock and runs `order`, unless the request's Idempotency-Key has been seen: then it gives
/// the first reply again. A reply with the status 200 is stored with the order's changes, so it must be JSON
/// and hold no secret. An order that refuses must have changed nothing, and may be sent again.
///
/// An order that needs slow work returns `Answer::later`, and calls `once` again, with a copy of the request,
/// when it is back on the loop.
Answer once(const http::Request& request, ServedJob& job,
            const std::function<Answer(const Transaction&)>& order);

/// The JSON object that is the request's body, which may hold only these keys.
Result<Tree> body_with(const http::Request& request, std::initializer_list<std::string_view> keys);

/// Its `signatures`; empty if it has none.
Result<std::string_view> signatures_in(const Tree& body);

Answer list_events(const Call& call, ServedJob& job);

}  // namespace redpoll::admin

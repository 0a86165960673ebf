// The JSON messages of our protocol.
#include "device/protocol/json_messages.h"
#include "fuzz/target.h"

namespace redpoll::fuzz {
namespace message_target {

template <class Message>
int reads_as(ByteView input) {
  const Result<Message> message = protocol::decode<Message>(as_text(input));
  if (!message.ok()) return 0;
  const std::string json = protocol::encode(*message);
  const Result<Message> again = protocol::decode<Message>(json);
  RP_CHECK(again.ok() ? protocol::encode(*again) == json : json.size() > protocol::kMaxRequestBytes);
  return 1;
}

Status read(ByteView input) {
  const int kinds = reads_as<protocol::Enrolment>(input) + reads_as<protocol::Membership>(input) +
                    reads_as<protocol::TaskRequest>(input) + reads_as<protocol::TaskReply>(input) +
                    reads_as<protocol::TaskDecline>(input) + reads_as<Score>(input) +
                    reads_as<protocol::Receipt>(input) + reads_as<protocol::Refusal>(input) +
                    reads_as<UploadTerms>(input) + reads_as<Guarantee>(input);
  return kinds > 0 ? Status() : invalid("it is no message");
}

const Registration kTarget({"message", read, mutate_json});

}  // namespace message_target
}  // namespace redpoll::fuzz

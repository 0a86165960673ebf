// Telling formats apart by their first bytes.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "base/bytes.h"

namespace redpoll {

constexpr std::string_view kRedpollMagic = "REDPOLL\n";

/// "redpoll", "pte", "bpte", "ptd", "safetensors", "pt2", or "pt" for `torch.save`. The rest of the file may
/// still be damaged. A zip is judged by its first member, so one that was packed again may go unrecognised.
std::optional<std::string> format_of(ByteView bytes);

bool is_zip(ByteView bytes);
/// What `torch.save` wrote before PyTorch 1.6; many pretrained weights still come so.
bool is_unzipped_torch_save(ByteView bytes);

}  // namespace redpoll

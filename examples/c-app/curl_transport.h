/* A transport on libcurl, for any app to copy. It checks certificates, and keeps its connection. */
#pragma once

#include <redpoll/redpoll.h>

/** `url` is the server's. `ca_file` is optional, and names a private authority to trust. */
redpoll_status curl_transport_open(const char* url, const char* ca_file, bool allow_plain_http,
                                   redpoll_transport* transport);
void curl_transport_close(redpoll_transport* transport);

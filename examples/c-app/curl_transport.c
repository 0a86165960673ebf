#include "curl_transport.h"

#include <curl/curl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define SILENCE_SECONDS 30L

typedef struct {
  CURL* curl;
  bool allow_plain_http;
  char error[CURL_ERROR_SIZE];
  char url[]; /* with no "/" at its end */
} Connection;

static char* concatenate(const char* first, const char* middle, const char* last) {
  const size_t size = strlen(first) + strlen(middle) + strlen(last) + 1;
  char* whole = malloc(size);
  if (whole) snprintf(whole, size, "%s%s%s", first, middle, last);
  return whole;
}

/* Null if memory runs out. */
static struct curl_slist* headers_of(const redpoll_request* request) {
  struct curl_slist* headers = curl_slist_append(NULL, "Expect:"); /* which would cost a round trip */
  for (size_t i = 0; headers && i < request->header_count; ++i) {
    char* line = concatenate(request->headers[i].name, ": ", request->headers[i].value);
    struct curl_slist* longer = line ? curl_slist_append(headers, line) : NULL;
    if (!longer) curl_slist_free_all(headers);
    headers = longer;
    free(line);
  }
  return headers;
}

static size_t on_body(char* data, size_t one, size_t size, void* response) {
  return redpoll_response_append(response, data, one * size) == REDPOLL_OK ? size : 0;
}

static int on_progress(void* abort, curl_off_t a, curl_off_t b, curl_off_t c, curl_off_t d) {
  (void)a, (void)b, (void)c, (void)d;
  return redpoll_abort_triggered(abort);
}

static void copy_head(CURL* curl, redpoll_response* response) {
  long status = 0;
  curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
  if (status < 200) return;
  redpoll_response_set_status(response, (int32_t)status);
  for (struct curl_header* header = NULL; (header = curl_easy_nextheader(curl, CURLH_HEADER, -1, header));) {
    redpoll_response_add_header(response, header->name, header->value);
  }
}

/* A lost network may come back, and a bad URL or certificate will not. */
static redpoll_status status_for(CURLcode code) {
  switch (code) {
    case CURLE_ABORTED_BY_CALLBACK: return REDPOLL_CANCELLED;
    case CURLE_UNSUPPORTED_PROTOCOL:
    case CURLE_URL_MALFORMAT:
    case CURLE_PEER_FAILED_VERIFICATION:
    case CURLE_SSL_CACERT_BADFILE: return REDPOLL_INVALID;
    default: return REDPOLL_IO;
  }
}

static redpoll_status send_request(void* user, const redpoll_request* request, const redpoll_abort* abort,
                                   redpoll_response* response) {
  Connection* connection = user;
  CURL* curl = connection->curl;
  /* A base may come from another host, for which the same rules hold. */
  const char* origin = request->origin ? request->origin : connection->url;
  const redpoll_status checked = redpoll_check_server(origin, connection->allow_plain_http);
  if (checked != REDPOLL_OK) return checked;
  /* A proxy from the environment would take plain HTTP beyond loopback. */
  const bool is_direct = !connection->allow_plain_http && curl_strnequal(origin, "http:", 5);
  curl_easy_setopt(curl, CURLOPT_PROXY, is_direct ? "" : NULL);
  char* url = concatenate(origin, "", request->path);
  struct curl_slist* headers = headers_of(request);
  CURLcode code = CURLE_OUT_OF_MEMORY;
  connection->error[0] = '\0';
  if (url && headers) {
    curl_easy_setopt(curl, CURLOPT_URL, url);
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers);
    curl_easy_setopt(curl, CURLOPT_CUSTOMREQUEST, request->method);
    curl_easy_setopt(curl, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)request->body_size);
    curl_easy_setopt(curl, CURLOPT_POSTFIELDS, request->body_size > 0 ? request->body : "");
    if (strcmp(request->method, "GET") == 0) curl_easy_setopt(curl, CURLOPT_HTTPGET, 1L);
    curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS, (long)request->timeout_ms);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, response);
    curl_easy_setopt(curl, CURLOPT_XFERINFODATA, abort);
    code = curl_easy_perform(curl);
    copy_head(curl, response);
  }
  curl_slist_free_all(headers);
  free(url);
  if (code == CURLE_OK) return REDPOLL_OK;
  long sent = 0;
  curl_easy_getinfo(curl, CURLINFO_REQUEST_SIZE, &sent);
  const bool is_unconnected = code == CURLE_COULDNT_RESOLVE_HOST || code == CURLE_COULDNT_CONNECT;
  if (is_unconnected && sent == 0) redpoll_response_mark_unsent(response);
  return redpoll_fail(status_for(code), connection->error[0] ? connection->error : curl_easy_strerror(code));
}

redpoll_status curl_transport_open(const char* url, const char* ca_file, bool allow_plain_http,
                                   redpoll_transport* transport) {
  const redpoll_status checked = redpoll_check_server(url, allow_plain_http);
  if (checked != REDPOLL_OK) return checked;
  size_t length = strlen(url);
  while (length > 0 && url[length - 1] == '/') --length;
  Connection* connection = calloc(1, sizeof *connection + length + 1);
  CURL* curl = connection ? curl_easy_init() : NULL;
  if (!curl) {
    free(connection);
    return redpoll_fail(REDPOLL_OUT_OF_MEMORY, "cannot start libcurl");
  }
  connection->curl = curl;
  connection->allow_plain_http = allow_plain_http;
  memcpy(connection->url, url, length);
  if (ca_file) curl_easy_setopt(curl, CURLOPT_CAINFO, ca_file);
  curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https");
  curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, connection->error);
  curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, SILENCE_SECONDS);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, SILENCE_SECONDS);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_body);
  curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, on_progress);
  curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
  *transport = (redpoll_transport){sizeof *transport, connection, send_request};
  return REDPOLL_OK;
}

void curl_transport_close(redpoll_transport* transport) {
  Connection* connection = transport->user;
  curl_easy_cleanup(connection->curl);
  free(connection);
}

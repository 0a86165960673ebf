// The dashboard's files. They hold no data: the page gets that from the admin routes, with the token.
#include "host/pages/page.h"
#include "services/server/api/route.h"

namespace redpoll {
namespace {

// Its links are relative, so that it also works under a proxy's prefix.
constexpr std::string_view kPage = R"(<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Redpoll</title>
<link rel="icon" href="data:,">
<link rel="stylesheet" href="page.css">
<script defer src="page.js"></script>
</head>
<body>
<noscript>The dashboard needs JavaScript. <code>redpoll job status</code> shows the same.</noscript>
</body>
</html>
)";

http::Response file_of(std::string_view type, std::string_view content) {
  return {.content_type = text(type, "; charset=utf-8"),
          .headers =
              {{"Content-Security-Policy",
                "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; "
                "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for "
                "'script'"},
               {"Cross-Origin-Opener-Policy", "same-origin"},
               {"Referrer-Policy", "no-referrer"},
               {"Cache-Control", "no-cache"}},
          .body = {{bytes_of(content)}}};
}

}  // namespace

std::optional<http::Response> dashboard_file(const std::vector<std::string>& path) {
  if (path.size() > 1) return std::nullopt;
  if (path.empty()) return file_of("text/html", kPage);
  if (path[0] == "page.js") return file_of("text/javascript", web::page_script());
  if (path[0] == "page.css") return file_of("text/css", web::page_styles());
  return std::nullopt;
}

}  // namespace redpoll

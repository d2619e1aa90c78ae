// One HTTP request at a time, through a libcurl that is loaded on first use.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>

#include "ridgeline/core/error.hpp"

namespace ridgeline::hf {

/// The server could not be asked, or gave no usable answer. Trying later may work.
class NetworkError : public Error {
 public:
  using Error::Error;
};

struct HttpRequest {
  std::string url;
  bool head = false;
  std::string bearer_token;
  /// How long to wait for a connection, or for the next byte.
  long timeout_s = 10;
  /// Receives the body of a 200 response, piece by piece. Without it no body is read.
  std::function<void(std::string_view)> on_body;
};

struct HttpResponse {
  std::string url;
  long status = 0;
  std::map<std::string, std::string> headers;  ///< Names are in lower case.
  std::string redirect;                        ///< The absolute URL that a 3xx response points to.

  /// Empty if there is no such header.
  std::string header(const std::string& name) const;
};

/// Sends one request, and does not follow redirects. Any status is a response, not an error.
HttpResponse send_request(const HttpRequest& request);

/// "scheme://authority", in lower case and without a default port.
std::string origin_of(std::string_view url);

/// `text` with everything percent-encoded but unreserved characters and those in `keep`.
std::string percent_encode(std::string_view text, std::string_view keep = "");

}  // namespace ridgeline::hf

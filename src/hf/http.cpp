#include "ridgeline/hf/http.hpp"

#include <dlfcn.h>

#include <array>
#include <cctype>
#include <exception>
#include <memory>

#include "ridgeline/core/format.hpp"
#include "ridgeline/core/log.hpp"
#include "ridgeline/core/version.hpp"

namespace ridgeline::hf {
namespace {

// libcurl's ABI has been stable since 2006. Declaring the little of it that we use means that the
// build needs no libcurl, and loading it late spares every other command 9 ms.
enum class CurlOption : int {
  LowSpeedLimit = 19,
  LowSpeedTime = 20,
  NoBody = 44,
  ConnectTimeout = 78,
  NoSignal = 99,
  Protocols = 181,
  SuppressConnectHeaders = 265,
  WriteData = 10001,
  Url = 10002,
  ErrorBuffer = 10010,
  UserAgent = 10018,
  HttpHeader = 10023,
  HeaderData = 10029,
  CaInfo = 10065,
  WriteFunction = 20011,
  HeaderFunction = 20079,
};
constexpr int curl_info_redirect_url = 0x100000 + 31;
constexpr int curl_info_response_code = 0x200000 + 2;
constexpr long curl_http_and_https = 3;
constexpr long curl_global_default = 3;
constexpr std::size_t curl_error_size = 256;

void* open_libcurl() {
  for (const char* name : {"libcurl.so.4", "libcurl-gnutls.so.4", "libcurl.4.dylib"}) {
    if (void* library = dlopen(name, RTLD_NOW | RTLD_LOCAL)) return library;
  }
  throw NetworkError("cannot download without libcurl, which is not installed",
                     "install it (libcurl4 on Debian and Ubuntu), or give a local file");
}

template <typename Function>
Function* curl_symbol(const char* name) {
  static void* const library = open_libcurl();
  void* symbol = dlsym(library, name);
  if (symbol == nullptr) {
    throw NetworkError(fmt::format("the installed libcurl lacks {}", name), "reinstall libcurl");
  }
  return reinterpret_cast<Function*>(symbol);
}

struct Curl {
  int started = curl_symbol<int(long)>("curl_global_init")(curl_global_default);
  void* (*open)() = curl_symbol<void*()>("curl_easy_init");
  void (*close)(void*) = curl_symbol<void(void*)>("curl_easy_cleanup");
  int (*set)(void*, CurlOption, ...) = curl_symbol<int(void*, CurlOption, ...)>("curl_easy_setopt");
  int (*get)(void*, int, ...) = curl_symbol<int(void*, int, ...)>("curl_easy_getinfo");
  int (*perform)(void*) = curl_symbol<int(void*)>("curl_easy_perform");
  const char* (*explain)(int) = curl_symbol<const char*(int)>("curl_easy_strerror");
  void* (*append)(void*, const char*) = curl_symbol<void*(void*, const char*)>("curl_slist_append");
  void (*free_list)(void*) = curl_symbol<void(void*)>("curl_slist_free_all");
};

const Curl& libcurl() {
  static const Curl curl;
  return curl;
}

using CurlPointer = std::unique_ptr<void, void (*)(void*)>;

struct HttpTransfer {
  const HttpRequest* request;
  void* handle;
  HttpResponse response;
  bool declined_body = false;
  std::exception_ptr failure;  // An exception must not unwind through libcurl.
};

std::string ascii_lower(std::string_view text) {
  std::string result(text);
  for (char& c : result) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return result;
}

std::size_t receive_header(char* data, std::size_t /*one*/, std::size_t size, void* context) {
  auto& headers = static_cast<HttpTransfer*>(context)->response.headers;
  const std::string_view line(data, size);
  if (const auto colon = line.find(':'); colon != std::string_view::npos) {
    headers[ascii_lower(line.substr(0, colon))] = trim(line.substr(colon + 1));
  }
  return size;
}

// Returning less than `size` ends the transfer.
std::size_t receive_body(char* data, std::size_t /*one*/, std::size_t size, void* context) {
  auto& transfer = *static_cast<HttpTransfer*>(context);
  libcurl().get(transfer.handle, curl_info_response_code, &transfer.response.status);
  if (transfer.response.status / 100 == 3) return size;  // Or libcurl reports no location.
  transfer.declined_body = transfer.response.status != 200 || !transfer.request->on_body;
  if (transfer.declined_body) return 0;
  try {
    transfer.request->on_body({data, size});
    return size;
  } catch (...) {
    transfer.failure = std::current_exception();
    return 0;
  }
}

// The curl program reads these variables, but its library does not.
void trust_configured_certificates(void* handle) {
  for (const char* variable : {"CURL_CA_BUNDLE", "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"}) {
    const std::string bundle = environment(variable);
    if (bundle.empty()) continue;
    libcurl().set(handle, CurlOption::CaInfo, bundle.c_str());
    return;
  }
}

// libcurl copies string options, but not the list of headers, which the caller keeps alive.
CurlPointer configure_transfer(HttpTransfer& transfer) {
  const Curl& curl = libcurl();
  const HttpRequest& request = *transfer.request;
  const auto set = [&](CurlOption option, auto value) { curl.set(transfer.handle, option, value); };
  CurlPointer headers(curl.append(nullptr, "Accept-Encoding: identity"), curl.free_list);
  if (!request.bearer_token.empty()) {
    curl.append(headers.get(), ("Authorization: Bearer " + request.bearer_token).c_str());
  }
  set(CurlOption::Url, request.url.c_str());
  set(CurlOption::Protocols, curl_http_and_https);
  set(CurlOption::NoBody, request.head ? 1L : 0L);
  set(CurlOption::HttpHeader, headers.get());
  set(CurlOption::UserAgent, fmt::format("ridgeline/{}", version()).c_str());
  set(CurlOption::NoSignal, 1L);
  set(CurlOption::ConnectTimeout, request.timeout_s);
  set(CurlOption::LowSpeedLimit, 1L);
  set(CurlOption::LowSpeedTime, request.timeout_s);
  set(CurlOption::SuppressConnectHeaders, 1L);
  set(CurlOption::HeaderFunction, &receive_header);
  set(CurlOption::HeaderData, &transfer);
  set(CurlOption::WriteFunction, &receive_body);
  set(CurlOption::WriteData, &transfer);
  trust_configured_certificates(transfer.handle);
  return headers;
}

// URLs can hold a password before the host and a signature after the path; neither is shown.
std::string printable_origin(std::string_view url) {
  std::string origin = origin_of(url);
  const auto scheme = origin.find("//");
  const auto at = origin.rfind('@');
  if (scheme < at && at != std::string::npos) origin.erase(scheme + 2, at - scheme - 1);
  return origin;
}

}  // namespace

std::string HttpResponse::header(const std::string& name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? "" : found->second;
}

HttpResponse send_request(const HttpRequest& request) {
  const Curl& curl = libcurl();
  std::array<char, curl_error_size> detail{};
  const CurlPointer handle(curl.started == 0 ? curl.open() : nullptr, curl.close);
  if (!handle) throw NetworkError("libcurl failed to start", "reinstall libcurl");
  HttpTransfer transfer{.request = &request, .handle = handle.get(), .response{.url = request.url}};
  const CurlPointer headers = configure_transfer(transfer);
  curl.set(handle.get(), CurlOption::ErrorBuffer, detail.data());

  const int code = curl.perform(handle.get());
  if (transfer.failure) std::rethrow_exception(transfer.failure);
  if (code != 0 && !transfer.declined_body) {
    throw NetworkError(fmt::format("cannot reach {}: {}", printable_origin(request.url),
                                   detail[0] != 0 ? detail.data() : curl.explain(code)),
                       "check the connection, the proxy and HF_ENDPOINT, or give a local file");
  }
  HttpResponse& response = transfer.response;
  curl.get(handle.get(), curl_info_response_code, &response.status);
  const char* redirect = nullptr;
  curl.get(handle.get(), curl_info_redirect_url, &redirect);
  if (redirect != nullptr) response.redirect = redirect;
  log(LogLevel::Debug, fmt::format("{} {}: status {}", request.head ? "HEAD" : "GET",
                                   printable_origin(request.url), response.status));
  return std::move(response);
}

std::string origin_of(std::string_view url) {
  const auto scheme = url.find("://");
  const auto host = scheme == std::string_view::npos ? 0 : scheme + 3;
  std::string origin = ascii_lower(url.substr(0, url.find_first_of("/?#", host)));
  const std::string_view default_port = origin.starts_with("https:") ? ":443" : ":80";
  if (origin.ends_with(default_port)) origin.resize(origin.size() - default_port.size());
  return origin;
}

std::string percent_encode(std::string_view text, std::string_view keep) {
  std::string result;
  for (const char c : text) {
    const auto byte = static_cast<unsigned char>(c);
    const bool plain = (byte < 0x80 && std::isalnum(byte) != 0) || contains("-._~", {&c, 1}) ||
                       contains(keep, {&c, 1});
    result += plain ? std::string(1, c) : fmt::format("%{:02X}", byte);
  }
  return result;
}

}  // namespace ridgeline::hf

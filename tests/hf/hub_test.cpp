#include "ridgeline/hf/hub.hpp"

#include <gmock/gmock.h>

#include <algorithm>
#include <filesystem>

#include "ridgeline/core/file.hpp"
#include "ridgeline/hf/http.hpp"
#include "support/mock_server.hpp"
#include "support/refusal.hpp"
#include "support/sandbox.hpp"

namespace ridgeline::hf {
namespace {

using test::MockReply;
using test::MockRequest;
using testing::HasSubstr;

class Hub : public testing::Test {
 protected:
  Hub() {
    for (const char* variable :
         {"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_TOKEN", "HUGGING_FACE_HUB_TOKEN",
          "HF_TOKEN_PATH", "HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE", "XDG_CACHE_HOME"}) {
      sandbox.set(variable, std::nullopt);
    }
    sandbox.set("no_proxy", "*");
    sandbox.set("HOME", sandbox.path("user"));
    sandbox.set("HF_HOME", sandbox.path("home"));
    sandbox.set("HF_ENDPOINT", server.url() + "/");
    server.answer(file_reply("{}"));
  }

  MockReply file_reply(const std::string& body, const std::string& etag = "W/\"e1\"") const {
    return {.headers = {{"X-Repo-Commit", commit}, {"ETag", etag}}, .body = body};
  }

  MockReply error_reply(int status, const std::string& code) const {
    return {.status = status, .headers = {{"X-Repo-Commit", commit}, {"X-Error-Code", code}}};
  }

  std::string cached(const std::string& path) const {
    return sandbox.path("home/hub/models--org--name/" + path);
  }

  auto downloads() const {
    return std::ranges::count(server.requests(), "GET", &MockRequest::method);
  }

  std::string refusal() const {
    return test::refusal([&] { fetch(id, "config.json"); });
  }

  test::Sandbox sandbox;
  test::MockServer server;
  HubId id{.repository = "org/name"};
  std::string commit = std::string(40, 'a');
};

TEST(HubId, ReadsRepositoryAndRevision) {
  const HubId none{.revision = ""};
  EXPECT_EQ(parse_hub_id("meta-llama/Llama-3.1-8B").value_or(none).revision, "main");
  EXPECT_EQ(parse_hub_id("org/name@refs/pr/1").value_or(none).revision, "refs/pr/1");
  EXPECT_EQ(parse_hub_id("org/name@v2").value_or(none).repository, "org/name");
  for (const char* text : {"", "name", "a/b/c", "/name", "org/", "../name", "./name", "a b/c",
                           "a--b/c", "org/name@", "org/name@../x", "org/name@/x"}) {
    EXPECT_FALSE(parse_hub_id(text)) << text;
  }
}

TEST(HubUrl, OriginIsSchemeHostAndPort) {
  EXPECT_EQ(origin_of("HTTPS://Hub.Example:443/a?b"), "https://hub.example");
  EXPECT_EQ(origin_of("http://hub.example:8080?b"), "http://hub.example:8080");
  EXPECT_NE(origin_of("https://hub.example@other.example/"), "https://hub.example");
}

TEST_F(Hub, WritesTheStandardLayout) {
  const std::string path = fetch(id, "config.json");
  EXPECT_EQ(path, cached("snapshots/" + commit + "/config.json"));
  EXPECT_EQ(std::filesystem::read_symlink(path), "../../blobs/e1");
  EXPECT_EQ(read_file(path), "{}");
  EXPECT_EQ(read_file(cached("refs/main")), commit);
  EXPECT_EQ(server.requests().at(0).path, "/org/name/resolve/main/config.json");
  EXPECT_EQ(server.requests().at(0).authorization, "");
}

TEST_F(Hub, DownloadsAContentOnce) {
  fetch(id, "config.json");
  fetch(id, "config.json");
  commit = std::string(40, 'b');
  server.answer(file_reply("{}"));
  EXPECT_THAT(fetch(id, "config.json"), HasSubstr(commit));
  EXPECT_EQ(downloads(), 1);

  commit = std::string(40, 'c');
  server.answer(file_reply("[]", "e2"));
  EXPECT_EQ(read_file(fetch(id, "config.json")), "[]");
  EXPECT_EQ(read_file(cached("refs/main")), commit);
}

TEST_F(Hub, RestoresADeletedBlob) {
  fetch(id, "config.json");
  std::filesystem::remove(cached("blobs/e1"));
  server.answer(file_reply("[]", "e2"));
  EXPECT_EQ(read_file(fetch(id, "config.json")), "[]");
}

TEST_F(Hub, AsksNothingForACachedCommit) {
  id.revision = commit;
  fetch(id, "config.json");
  const auto asked = server.requests().size();
  fetch(id, "config.json");
  EXPECT_EQ(server.requests().size(), asked);
}

TEST_F(Hub, EncodesRevisionsAndFileNames) {
  id.revision = "refs/pr/1";
  fetch(id, "onnx/a b.onnx");
  EXPECT_EQ(server.requests().at(0).path, "/org/name/resolve/refs%2Fpr%2F1/onnx/a%20b.onnx");
  EXPECT_EQ(read_file(cached("refs/refs/pr/1")), commit);
}

TEST_F(Hub, FindsTheCacheAsHuggingFaceDoes) {
  sandbox.set("HF_HUB_CACHE", "~/direct");
  EXPECT_THAT(fetch(id, "a"), HasSubstr("/user/direct/models--org--name/"));
  sandbox.set("HF_HUB_CACHE", std::nullopt);
  sandbox.set("HF_HOME", std::nullopt);
  EXPECT_THAT(fetch(id, "a"), HasSubstr("/user/.cache/huggingface/hub/models--"));
  sandbox.set("XDG_CACHE_HOME", sandbox.path("xdg"));
  EXPECT_THAT(fetch(id, "a"), HasSubstr("/xdg/huggingface/hub/models--"));
}

TEST_F(Hub, PrefersTheVariableToTheSavedToken) {
  sandbox.write("home/token", "saved\n");
  fetch(id, "config.json");
  EXPECT_EQ(server.requests().back().authorization, "Bearer saved");
  sandbox.set("HF_TOKEN", "given");
  fetch(id, "config.json");
  EXPECT_EQ(server.requests().back().authorization, "Bearer given");
  sandbox.set("HF_TOKEN", "two\r\nlines");
  EXPECT_THAT(refusal(), HasSubstr("the token in HF_TOKEN holds spaces"));
}

TEST_F(Hub, KeepsTheTokenOnItsOwnRedirects) {
  sandbox.set("HF_TOKEN", "secret");
  server.answer([&](const MockRequest& request) -> MockReply {
    if (request.path == "/moved") return file_reply("{}");
    return {.status = 307, .headers = {{"Location", "/moved"}}, .body = "Moved elsewhere"};
  });
  EXPECT_EQ(read_file(fetch(id, "config.json")), "{}");
  for (const auto& request : server.requests()) EXPECT_EQ(request.authorization, "Bearer secret");
}

TEST_F(Hub, StreamsALargeFileFromStorageWithoutTheToken) {
  sandbox.set("HF_TOKEN", "secret");
  const std::string content(5'000'000, 'w');
  test::MockServer storage;
  storage.answer(MockReply{.headers = {{"ETag", "not-the-name"}}, .body = content});
  server.answer(MockReply{.status = 302,
                          .headers = {{"Location", storage.url() + "/blob?signature=1"},
                                      {"X-Repo-Commit", commit},
                                      {"X-Linked-Etag", "\"f00d\""},
                                      {"X-Linked-Size", "5000000"}}});
  const std::string path = fetch(id, "onnx/model.onnx");
  EXPECT_TRUE(read_file(path) == content);
  EXPECT_EQ(std::filesystem::read_symlink(path), "../../../blobs/f00d");
  fetch(id, "onnx/model.onnx");
  ASSERT_EQ(storage.requests().size(), 1U);
  EXPECT_EQ(storage.requests()[0].authorization, "");
}

TEST_F(Hub, StopsARedirectLoop) {
  server.answer(MockReply{.status = 302, .headers = {{"Location", "/again"}}});
  EXPECT_THAT(refusal(), HasSubstr("redirects more than 10 times"));
}

TEST_F(Hub, FollowsRedirectsOnlyToHttp) {
  const std::string local = "file://" + sandbox.write("local.json", "{}");
  server.answer(MockReply{.status = 302, .headers = {{"Location", local}}});
  EXPECT_THAT(refusal(), HasSubstr("cannot reach"));
}

TEST_F(Hub, WorksWithAMirrorThatKnowsOnlyGetAndBranches) {
  server.answer([&](const MockRequest& request) -> MockReply {
    if (request.method != "GET") return {.status = 501};
    if (request.path != "/org/name/resolve/main/config.json") return {.status = 404};
    return {.headers = {{"X-Repo-Commit", commit}}, .body = "{}"};
  });
  EXPECT_EQ(read_file(fetch(id, "config.json")), "{}");
}

TEST_F(Hub, ExplainsEachRefusal) {
  const auto refusal_of = [&](int status, const std::string& code) {
    server.answer(error_reply(status, code));
    return refusal();
  };
  EXPECT_THAT(refusal_of(401, "GatedRepo"), HasSubstr("org/name is gated | accept its terms"));
  EXPECT_THAT(refusal_of(404, "RepoNotFound"), HasSubstr("org/name was not found on the Hub"));
  EXPECT_THAT(refusal_of(401, ""), HasSubstr("or is private | check the spelling"));
  EXPECT_THAT(refusal_of(403, ""), HasSubstr("is forbidden"));
  EXPECT_THAT(refusal_of(404, "RevisionNotFound"), HasSubstr("has no revision 'main'"));
  EXPECT_THAT(refusal_of(503, ""), HasSubstr("HTTP 503 for org/name | try again later"));
  server.hang_up();
  EXPECT_THAT(refusal(), HasSubstr("cannot reach " + server.url()));
  EXPECT_THAT(refusal_of(404, "EntryNotFound"), HasSubstr("config.json was not found in org/name"));
  sandbox.set("HF_ENDPOINT", "mirror");
  EXPECT_THAT(refusal(), HasSubstr("not a web address"));
}

TEST_F(Hub, RemembersThatAFileIsAbsent) {
  server.answer(error_reply(404, "EntryNotFound"));
  EXPECT_FALSE(fetch_if_present(id, "config.json"));
  EXPECT_TRUE(is_file(cached(".no_exist/" + commit + "/config.json")));
  sandbox.set("HF_HUB_OFFLINE", "1");
  EXPECT_THAT(refusal(), HasSubstr("config.json was not found in org/name"));
}

TEST_F(Hub, AnOptionalFileDoesNotHideAGate) {
  server.answer(error_reply(403, "GatedRepo"));
  EXPECT_THROW(fetch_if_present(id, "config.json"), Error);
}

TEST_F(Hub, OfflineReadsOnlyTheCache) {
  sandbox.set("HF_HUB_OFFLINE", "True");
  EXPECT_THAT(refusal(), HasSubstr("offline, and config.json of org/name is not in the cache"));
  EXPECT_FALSE(fetch_if_present(id, "config.json"));
  sandbox.write("home/hub/models--org--name/refs/main", commit);
  sandbox.write("home/hub/models--org--name/snapshots/" + commit + "/config.json", "theirs");
  EXPECT_EQ(read_file(fetch(id, "config.json")), "theirs");
  EXPECT_TRUE(server.requests().empty());
}

TEST_F(Hub, FallsBackToTheCacheWithAWarning) {
  const std::string path = fetch(id, "config.json");
  server.hang_up();
  testing::internal::CaptureStderr();
  EXPECT_EQ(fetch(id, "config.json"), path);
  EXPECT_FALSE(fetch_if_present(id, "other.json"));
  const std::string warnings = testing::internal::GetCapturedStderr();
  EXPECT_THAT(warnings, HasSubstr("using the cached config.json of org/name: cannot reach"));
  EXPECT_THAT(warnings, HasSubstr("cannot tell whether org/name has other.json"));
}

TEST_F(Hub, KeepsNothingOfABrokenDownload) {
  MockReply cut_off = file_reply("{");
  cut_off.headers["Content-Length"] = "2";
  server.answer(cut_off);
  EXPECT_THAT(refusal(), HasSubstr("cannot reach"));
  server.answer([&](const MockRequest& request) {
    return file_reply(request.method == "HEAD" ? "{}" : "{");
  });
  EXPECT_THAT(refusal(), HasSubstr("gave 1 bytes instead of 2"));
  EXPECT_TRUE(std::filesystem::is_empty(cached("blobs")));
  EXPECT_FALSE(path_exists(cached("refs/main")));
}

TEST_F(Hub, LetsNoNameLeaveTheCache) {
  server.answer(file_reply("{}", "\"../../out\""));
  EXPECT_THAT(refusal(), HasSubstr("as its ETag"));
  commit = "../../out";
  server.answer(file_reply("{}"));
  EXPECT_THAT(refusal(), HasSubstr("as its X-Repo-Commit"));
  server.answer(error_reply(404, "EntryNotFound"));
  EXPECT_FALSE(fetch_if_present(id, "config.json"));
  EXPECT_THROW(fetch(id, "../out"), Error);
  EXPECT_FALSE(path_exists(sandbox.path("home")));
}

TEST_F(Hub, NamesTheRemedyForAnUnwritableCache) {
  sandbox.set("HF_HUB_CACHE", sandbox.write("a-file", ""));
  EXPECT_THAT(refusal(), HasSubstr("set HF_HOME or HF_HUB_CACHE to a writable folder"));
}

}  // namespace
}  // namespace ridgeline::hf

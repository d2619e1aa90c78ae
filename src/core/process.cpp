#include "ridgeline/core/process.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>
#ifdef __linux__
#include <sys/prctl.h>
#endif

#include <array>
#include <chrono>
#include <csignal>
#include <cstring>

#include <algorithm>
#include <cmath>
#include "ridgeline/core/file.hpp"
#include "ridgeline/core/format.hpp"

namespace ridgeline {
namespace {

constexpr std::size_t kept_error_bytes = 4096;
constexpr std::size_t longest_line = std::size_t{1} << 28U;

}  // namespace

Process::Process(const std::vector<std::string>& arguments) {
  const auto failure = [&](std::string_view why) {
    return Error(fmt::format("cannot start {}: {}", arguments[0], why),
                 "check that it is installed");
  };
  if (!is_program(arguments[0])) throw failure("it is not a program");
  std::vector<char*> words;
  for (const std::string& word : arguments) words.push_back(const_cast<char*>(word.c_str()));
  words.push_back(nullptr);
  // A socket, unlike a pipe, can be written to without SIGPIPE.
  std::array<int, 2> channel{-1, -1};
  std::array<int, 2> errors{-1, -1};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, channel.data()) == 0 &&
      pipe2(errors.data(), O_CLOEXEC) == 0) {
    pid_ = fork();
  }
  if (pid_ == 0) {
    setpgid(0, 0);
#ifdef __linux__
    prctl(PR_SET_PDEATHSIG, SIGKILL);
#endif
    dup2(channel[1], STDIN_FILENO);
    dup2(channel[1], STDOUT_FILENO);
    dup2(errors[1], STDERR_FILENO);
    execv(words[0], words.data());
    _exit(127);
  }
  const int problem = errno;
  close(channel[1]);
  close(errors[1]);
  channel_ = channel[0];
  error_pipe_ = errors[0];
  if (pid_ > 0) {
    setpgid(pid_, pid_);
    return;
  }
  close(channel_);
  close(error_pipe_);
  throw failure(std::strerror(problem));
}

Process::~Process() {
  stop();
  close(channel_);
  if (error_pipe_ >= 0) close(error_pipe_);
}

void Process::exchange(int timeout_ms) {
  const auto wanted = static_cast<short>(unsent_.empty() ? POLLIN : POLLIN | POLLOUT);
  std::array<pollfd, 2> watched{{{ended_ ? -1 : channel_, wanted, 0}, {error_pipe_, POLLIN, 0}}};
  if (poll(watched.data(), watched.size(), timeout_ms) <= 0) return;
  std::array<char, 65536> buffer{};
  if (watched[1].revents != 0) {
    const auto got = read(error_pipe_, buffer.data(), buffer.size());
    if (got > 0) errors_.append(buffer.data(), static_cast<std::size_t>(got));
    if (got <= 0) close(std::exchange(error_pipe_, -1));
    errors_.erase(0, errors_.size() - std::min(errors_.size(), kept_error_bytes));
  }
  if ((watched[0].revents & POLLOUT) != 0) {
    const auto sent = send(channel_, unsent_.data(), unsent_.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
    if (sent > 0) unsent_.erase(0, static_cast<std::size_t>(sent));
  }
  if ((watched[0].revents & (POLLIN | POLLHUP | POLLERR)) != 0) {
    const auto got = read(channel_, buffer.data(), buffer.size());
    if (got > 0) received_.append(buffer.data(), static_cast<std::size_t>(got));
    ended_ = got <= 0 || received_.size() > longest_line;
  }
}

std::optional<std::string> Process::read_line(double timeout_s) {
  const auto start = std::chrono::steady_clock::now();
  bool last_look = false;
  for (std::size_t searched = 0;;) {
    check_interrupt();
    if (const auto end = received_.find('\n', searched); end != std::string::npos) {
      std::string line = received_.substr(0, end);
      received_.erase(0, end + 1);
      return line;
    }
    if (ended_ || last_look) return std::nullopt;
    searched = received_.size();
    const std::chrono::duration<double> waited = std::chrono::steady_clock::now() - start;
    const double left_ms = 1000 * (timeout_s - waited.count());
    last_look = left_ms <= 0;
    exchange(static_cast<int>(std::ceil(std::clamp(left_ms, 0.0, 50.0))));
  }
}

bool Process::has_exited() const {
  siginfo_t exited{};
  return pid_ <= 0 ||
         waitid(P_PID, static_cast<id_t>(pid_), &exited, WEXITED | WNOHANG | WNOWAIT) != 0 ||
         exited.si_pid != 0;
}

std::string Process::stop() {
  if (pid_ <= 0) return "has ended";
  // A child that has closed its output is exiting. It gets up to a second to write its error.
  bool exited = false;
  for (int tries = 0; ended_ && tries < 100 && !exited; ++tries) {
    exited = has_exited();
    exchange(exited ? 0 : 10);
  }
  kill(-pid_, SIGKILL);
  int status = 0;
  waitpid(std::exchange(pid_, -1), &status, 0);
  return WIFEXITED(status) ? fmt::format("exited with status {}", WEXITSTATUS(status))
                           : fmt::format("was killed ({})", strsignal(WTERMSIG(status)));
}

}  // namespace ridgeline
